//! The options whose values are words.

pub trait Keyword: Copy + 'static {
    const WORDS: &[&str];
    const VALUES: &[Self];
}

macro_rules! keywords {
    ($($name:ident { $($variant:ident = $word:literal),+ $(,)? })*) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $name { $($variant),+ }

        impl Keyword for $name {
            const WORDS: &[&str] = &[$($word),+];
            const VALUES: &[Self] = &[$(Self::$variant),+];
        }
    )*};
}

keywords! {
    Preset { Readable = "readable", Debezium = "debezium", Flink = "flink" }
    Format { Event = "event", Record = "record" }
    Envelope { Compact = "compact", Debezium = "debezium" }
    BeforeImage { Available = "available", None = "none", Key = "key", Changed = "changed", Full = "full" }
    AfterImage { Full = "full", Changed = "changed", Key = "key" }
    MissingImage { Flag = "flag", Error = "error" }
    KeyChange { Split = "split", Update = "update" }
    KeyFallback { Identity = "identity", UniqueIndex = "unique.index" }
    UnavailableMode { Placeholder = "placeholder", Typed = "typed", Omit = "omit" }
    Oversize { Error = "error", Placeholder = "placeholder" }
    UnmatchedRules { Warn = "warn", Error = "error" }
    Origin { Any = "any", None = "none" }
    DecimalMode { Number = "number", Precise = "precise", String = "string", Double = "double" }
    DecimalFormat { Base64 = "base64", Numeric = "numeric" }
    TimeMode {
        Iso = "iso",
        Adaptive = "adaptive",
        AdaptiveTimeMicroseconds = "adaptive_time_microseconds",
        Connect = "connect",
        IsoString = "isostring",
        Microseconds = "microseconds",
        Nanoseconds = "nanoseconds",
    }
    IntervalMode { Iso = "iso", Numeric = "numeric", String = "string" }
    BinaryMode { Bytes = "bytes", Base64 = "base64", Base64UrlSafe = "base64-url-safe", Hex = "hex" }
    HstoreMode { Text = "text", Json = "json", Map = "map" }
    JsonMode { String = "string", Embed = "embed" }
    BigintMode { Number = "number", String = "string" }
    OtherTypes { Text = "text", Debezium = "debezium" }
    VarbitMode { Padded = "padded", Debezium = "debezium" }
    HashAlgorithm {
        Md5 = "MD5",
        Sha1 = "SHA-1",
        Sha224 = "SHA-224",
        Sha256 = "SHA-256",
        Sha384 = "SHA-384",
        Sha512 = "SHA-512",
        Sha512_224 = "SHA-512/224",
        Sha512_256 = "SHA-512/256",
        Sha3_224 = "SHA3-224",
        Sha3_256 = "SHA3-256",
        Sha3_384 = "SHA3-384",
        Sha3_512 = "SHA3-512",
    }
    DeleteHandling {
        Tombstone = "tombstone",
        Drop = "drop",
        Rewrite = "rewrite",
        RewriteWithTombstone = "rewrite-with-tombstone",
        DeleteToTombstone = "delete-to-tombstone",
    }
    OlderDeleteHandling { Drop = "drop", Rewrite = "rewrite", None = "none" }
    TruncateHandling { Skip = "skip", Include = "include" }
    FieldSyntax { V1 = "V1", V2 = "V2" }
    HeaderOperation { Copy = "copy", Move = "move" }
    Serializer { Json = "json", Avro = "avro" }
    AutocreateMode { Disabled = "disabled", AllTables = "all_tables", Filtered = "filtered", NoTables = "no_tables" }
    NameAdjustment { None = "none", Avro = "avro", AvroUnicode = "avro_unicode" }
    PayloadExpansion { Exact = "exact", Debezium = "debezium" }
    MissingField { Error = "error", Ignore = "ignore" }
    InvalidOperation { Warn = "warn", Error = "error", Fatal = "fatal" }
    NullMembers { Ignore = "ignore", OptionalBytes = "optional_bytes" }
}
