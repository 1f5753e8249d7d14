//! The options that carry a length, an algorithm or a salt in their names.

use super::given::salt_start;
use super::keywords::HashAlgorithm;
use super::lists::Patterns;
use super::reader::{OptionReader, OptionValue};
use crate::error::Result;
use crate::host::Cancel;

const MAX_STARS: usize = 10_000;

/// A mask that hashes. It is not `Debug`: the salt is a secret.
#[derive(Clone)]
pub struct SaltedHash {
    pub(crate) algorithm: HashAlgorithm,
    pub(crate) salt: String,
    /// Version 2 hashes UTF-8; version 1 hashes Java's serialized string.
    pub(crate) of_utf8: bool,
}

#[derive(Clone)]
pub enum MaskRule {
    Stars(usize),
    Hash(SaltedHash),
    Truncate(usize),
}

/// All the rules, with their columns in one list.
pub struct MaskRules {
    pub(super) columns: Patterns,
    /// Each rule, after the index in `columns` at which its patterns end.
    pub(super) rules: Vec<(usize, MaskRule)>,
}

impl MaskRules {
    /// The first rule that names the column by any of its `names`.
    pub fn rule(&self, names: &[String], cancel: impl Cancel) -> Result<Option<&MaskRule>> {
        let mut first = usize::MAX;
        for name in names {
            first = first.min(self.columns.position(name, cancel)?.unwrap_or(usize::MAX));
        }
        Ok(self.rules.get(self.rules.partition_point(|(end, _)| *end <= first)).map(|(_, rule)| rule))
    }
}

/// Reads a hash algorithm's name. Java also takes `SHA256` for `SHA-256`, and `SHA` for `SHA-1`.
fn algorithm(name: &OptionValue) -> Result<HashAlgorithm> {
    match name.text.strip_prefix("sha") {
        Some("") => Ok(HashAlgorithm::Sha1),
        Some(bits @ ("1" | "224" | "256" | "384" | "512")) => {
            OptionValue { text: &format!("sha-{bits}"), name: name.name.clone() }.keyword()
        }
        _ => name.keyword(),
    }
}

/// Reads the rules in Debezium's order, since a column gets the first rule that names it.
pub(super) fn read(reader: &OptionReader) -> MaskRules {
    let (mut patterns, mut rules) = (Vec::new(), Vec::new());
    let mut add = |name: &str, part: &str, rule: &dyn Fn(OptionValue) -> Result<MaskRule>| {
        let columns = reader.or(name, "");
        let listed = reader.each_pattern(&columns).collect::<Result<Vec<_>>>();
        match listed.and_then(|listed| Ok((listed, rule(OptionValue { name: columns.name, text: part })?))) {
            Ok((listed, rule)) => {
                patterns.extend(listed);
                rules.push((patterns.len(), rule));
            }
            Err(error) => reader.refuse(error),
        }
    };
    let lengths = |prefix| {
        reader.names_after(prefix).filter_map(|(name, rest)| Some((name, rest.strip_suffix(".chars")?)))
    };
    for (name, len) in lengths("column.truncate.to.") {
        add(name, len, &|len| len.integer(i32::MAX as usize).map(MaskRule::Truncate));
    }
    for (name, count) in lengths("column.mask.with.") {
        add(name, count, &|count| count.integer(MAX_STARS).map(MaskRule::Stars));
    }
    for (name, rest) in reader.names_after("column.mask.hash.") {
        let Some((head, salt)) = salt_start(rest).map(|at| rest.split_at(at)) else { continue };
        let head = head.trim_end_matches(".with.salt.");
        let (of_utf8, word) = head.strip_prefix("v2.").map_or((false, head), |word| (true, word));
        add(name, word, &|word| {
            Ok(MaskRule::Hash(SaltedHash { algorithm: algorithm(&word)?, salt: salt.to_owned(), of_utf8 }))
        });
    }
    MaskRules { columns: patterns.into_iter().collect(), rules }
}
