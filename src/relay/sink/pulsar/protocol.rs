//! The part of Pulsar's binary protocol that a producer needs. The numbers are those of `PulsarApi.proto`.

use prost::Message;

/// Tells a checksum from the metadata's size.
const CHECKSUM_MARK: [u8; 2] = [0x0e, 0x01];
pub const PROTOCOL_VERSION: i32 = 17;
pub const STRING_SCHEMA: i32 = 1;

/// Declares a message, whose fields are all optional on the wire.
macro_rules! message {
    ($name:ident { $($tag:literal $field:ident: $type:ty as $kind:ident),* $(,)? }) => {
        #[derive(Clone, PartialEq, Message)]
        pub struct $name {
            $(#[prost($kind, optional, tag = $tag)] pub $field: Option<$type>,)*
        }
    };
}

/// Declares `BaseCommand`, in which a command's field has the number of its type.
macro_rules! commands {
    ($($tag:literal $name:ident),* $(,)?) => {
        #[derive(Clone, PartialEq, prost::Oneof)]
        pub enum Command {
            $(#[prost(message, tag = $tag)] $name($name),)*
        }

        impl Command {
            fn number(&self) -> i32 {
                match self {
                    $(Self::$name(_) => $tag,)*
                }
            }
        }
    };
}

#[derive(Clone, PartialEq, Message)]
struct BaseCommand {
    #[prost(int32, required, tag = 1)]
    number: i32,
    #[prost(oneof = "Command", tags = "2, 3, 5, 6, 7, 8, 14, 15, 17, 18, 19, 21, 22, 23, 24")]
    command: Option<Command>,
}

commands! {
    2 Connect, 3 Connected, 5 Producer, 6 Send, 7 SendReceipt, 8 SendError, 14 Failure, 15 CloseProducer,
    17 ProducerSuccess, 18 Ping, 19 Pong, 21 Partitions, 22 PartitionsResponse, 23 Lookup, 24 LookupResponse,
}

message!(Connect {
    1 client_version: String as string,
    3 auth_data: String as string,
    4 protocol_version: i32 as int32,
    5 auth_method_name: String as string,
    6 proxy_to_broker_url: String as string,
});
message!(Connected { 3 max_message_size: i32 as int32 });
message!(Partitions { 1 topic: String as string, 2 request_id: u64 as uint64 });
message!(PartitionsResponse { 1 partitions: u32 as uint32, 4 error: i32 as int32, 5 message: String as string });
message!(Lookup {
    1 topic: String as string,
    2 request_id: u64 as uint64,
    3 authoritative: bool as bool,
    7 listener: String as string,
});
message!(LookupResponse {
    1 url: String as string,
    2 tls_url: String as string,
    3 response: i32 as int32,
    5 authoritative: bool as bool,
    6 error: i32 as int32,
    7 message: String as string,
    8 through_proxy: bool as bool,
});
message!(Schema { 1 name: String as string, 3 data: String as string, 4 kind: i32 as int32 });
message!(Producer {
    1 topic: String as string,
    2 producer_id: u64 as uint64,
    3 request_id: u64 as uint64,
    4 producer_name: String as string,
    7 schema: Schema as message,
});
message!(Send { 1 producer_id: u64 as uint64, 2 sequence_id: u64 as uint64 });
message!(SendReceipt { 1 producer_id: u64 as uint64, 2 sequence_id: u64 as uint64 });
message!(SendError {
    1 producer_id: u64 as uint64,
    2 sequence_id: u64 as uint64,
    3 error: i32 as int32,
    4 message: String as string,
});
message!(Failure { 2 error: i32 as int32, 3 message: String as string });
message!(CloseProducer {});
message!(Ping {});
message!(Pong {});
message!(KeyValue { 1 key: String as string, 2 value: String as string });

#[derive(Clone, PartialEq, Message)]
pub struct ProducerSuccess {
    /// -1 without deduplication, and for a name that the broker does not know.
    #[prost(int64, optional, tag = 3)]
    pub last_sequence_id: Option<i64>,
    #[prost(bytes = "vec", optional, tag = 4)]
    pub schema_version: Option<Vec<u8>>,
}

#[derive(Clone, PartialEq, Message)]
pub struct MessageMetadata {
    #[prost(string, required, tag = 1)]
    pub producer_name: String,
    #[prost(uint64, required, tag = 2)]
    pub sequence_id: u64,
    #[prost(uint64, required, tag = 3)]
    pub publish_time: u64,
    #[prost(message, repeated, tag = 4)]
    pub properties: Vec<KeyValue>,
    #[prost(string, required, tag = 6)]
    pub partition_key: String,
    #[prost(uint32, required, tag = 9)]
    pub uncompressed_size: u32,
    #[prost(bytes = "vec", optional, tag = 16)]
    pub schema_version: Option<Vec<u8>>,
    #[prost(bool, optional, tag = 25)]
    pub null_value: Option<bool>,
}

/// Appends a command's frame, with the message that a `Send` carries.
pub fn write_frame(out: &mut Vec<u8>, command: Command, message: Option<(&MessageMetadata, &[u8])>) {
    let sized = |out: &mut Vec<u8>, bytes: Vec<u8>| {
        out.extend((bytes.len() as u32).to_be_bytes().into_iter().chain(bytes))
    };
    let start = out.len();
    out.extend([0; 4]);
    sized(out, BaseCommand { number: command.number(), command: Some(command) }.encode_to_vec());
    if let Some((metadata, payload)) = message {
        out.extend(CHECKSUM_MARK.into_iter().chain([0; 4]));
        let checked = out.len();
        sized(out, metadata.encode_to_vec());
        out.extend_from_slice(payload);
        let checksum = crc32c::crc32c(&out[checked..]);
        out[checked - 4..checked].copy_from_slice(&checksum.to_be_bytes());
    }
    let size = (out.len() - start - 4) as u32;
    out[start..start + 4].copy_from_slice(&size.to_be_bytes());
}

/// Reads what follows a frame's size. The inner `None` is a command that a producer has no use for.
pub fn read_frame(frame: &[u8]) -> Option<Option<Command>> {
    let (size, rest) = frame.split_first_chunk()?;
    BaseCommand::decode(rest.get(..u32::from_be_bytes(*size) as usize)?).ok().map(|base| base.command)
}
