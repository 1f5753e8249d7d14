//! Regular expressions as Debezium's users write them: Java's syntax, matched against a whole name.

use std::sync::Arc;

use fancy_regex::{Captures, Regex, RegexBuilder};

use super::budget::PatternBudget;
use crate::error::{Code, Error, Result};

const MAX_PATTERN_BYTES: usize = 16 << 10;
const MAX_COMPILED_BYTES: usize = 1 << 20;
const MAX_BACKTRACKS: usize = 100_000;
/// One match cannot be cancelled. At worst it visits each state of the pattern for each byte of the name.
const MAX_STATE_VISITS: usize = 1 << 30;
/// How much longer a replacement may make a name. A chain of routers could double it at each step.
const MAX_GROWTH_BYTES: usize = 64 << 10;
/// The dot of a plain name, which matches any character.
pub(super) const ANY: u8 = 0;

#[derive(Clone, Debug)]
enum Matcher {
    /// An ASCII name in lower case, with [`ANY`] for a dot. Long lists of tables compile at no cost.
    Plain(Box<[u8]>),
    /// With its number of states.
    Regex(Box<Regex>, usize),
}

#[derive(Clone, Debug)]
pub struct Pattern {
    pub text: String,
    pub(super) option: Arc<str>,
    matcher: Matcher,
}

impl Pattern {
    pub(super) fn new(
        option: &Arc<str>,
        text: &str,
        ignore_case: bool,
        budget: &PatternBudget,
    ) -> Result<Self> {
        let matcher = match plain_name(text).filter(|_| ignore_case) {
            Some(name) => Matcher::Plain(name),
            None => compile(option, text, ignore_case, budget)?,
        };
        Ok(Self { text: text.to_owned(), option: Arc::clone(option), matcher })
    }

    /// The name, if the pattern has no special character but the dot.
    pub(super) fn plain(&self) -> Option<&[u8]> {
        match &self.matcher {
            Matcher::Plain(name) => Some(name),
            Matcher::Regex(..) => None,
        }
    }

    /// The pattern in the syntax of Rust's regular expressions, without its flags and anchors.
    pub fn source(&self) -> String {
        from_java(&self.text)
    }

    pub fn matches(&self, name: &str) -> Result<bool> {
        match &self.matcher {
            Matcher::Plain(pattern) => {
                let mut characters = name.chars();
                let fits = |&wanted: &u8| {
                    characters
                        .next()
                        .is_some_and(|c| wanted == ANY || char::from(wanted) == c.to_ascii_lowercase())
                };
                Ok(pattern.iter().all(fits) && characters.next().is_none())
            }
            Matcher::Regex(regex, states) => {
                self.check_length(name, *states)?;
                regex.is_match(name).map_err(|_| self.too_costly())
            }
        }
    }

    fn captures<'t>(&self, name: &'t str) -> Result<Option<Captures<'t>>> {
        match &self.matcher {
            Matcher::Regex(regex, states) => {
                self.check_length(name, *states)?;
                regex.captures(name).map_err(|_| self.too_costly())
            }
            Matcher::Plain(_) => Ok(None),
        }
    }

    fn check_length(&self, name: &str, states: usize) -> Result<()> {
        if name.len().saturating_mul(states) <= MAX_STATE_VISITS {
            return Ok(());
        }
        Err(Error::new(
            Code::LimitExceeded,
            format!(
                "pattern \"{}\" of option \"{}\" is too complex for a name of {} bytes",
                self.text,
                self.option,
                name.len()
            ),
            "Simplify it, or shorten the column that gives the name with column.truncate.to.<n>.chars.",
        ))
    }

    fn too_costly(&self) -> Error {
        Error::new(
            Code::LimitExceeded,
            format!(
                "pattern \"{}\" of option \"{}\" needs more than {MAX_BACKTRACKS} steps back",
                self.text, self.option
            ),
            "Simplify it. Patterns without look-around and back-references never step back.",
        )
    }
}

fn plain_name(text: &str) -> Option<Box<[u8]>> {
    let mut characters = text.chars();
    let mut name = Vec::new();
    while let Some(c) = characters.next() {
        name.push(match c {
            '.' => ANY,
            '\\' => characters.next().filter(|next| *next == '.')? as u8,
            c if c.is_ascii_alphanumeric() || c == '_' || c == '-' => c.to_ascii_lowercase() as u8,
            _ => return None,
        });
    }
    Some(name.into())
}

fn compile(option: &str, text: &str, ignore_case: bool, budget: &PatternBudget) -> Result<Matcher> {
    if text.len() > MAX_PATTERN_BYTES {
        return Err(Error::new(
            Code::LimitExceeded,
            format!("option \"{option}\" has a pattern longer than the limit of {MAX_PATTERN_BYTES} bytes"),
            "Split it into several, with commas between them.",
        ));
    }
    let source = from_java(text);
    let flags = if ignore_case { "is" } else { "s" };
    let invalid = |error: fancy_regex::Error| {
        let text = &text[..text.floor_char_boundary(200)];
        Error::option(
            format!(
                "option \"{option}\" has an invalid or too complex regular expression \"{text}\": {error}"
            ),
            "Write a regular expression for the whole name, such as public\\.orders_.* for all that start alike.",
        )
    };
    // Parsed alone first: inside the anchors, "a)(b" would pass for balanced.
    let states = budget.charge(option, &fancy_regex::Expr::parse_tree(&source).map_err(invalid)?.expr)?;
    RegexBuilder::new(&format!(r"(?{flags})\A(?:{source})\z"))
        .backtrack_limit(MAX_BACKTRACKS)
        .delegate_size_limit(MAX_COMPILED_BYTES)
        .build()
        .map(|regex| Matcher::Regex(Box::new(regex), states))
        .map_err(invalid)
}

/// The name in `{Alpha}` and the like, which are ASCII in Java, and what follows it.
fn posix_class(text: &str) -> Option<(String, &str)> {
    const CLASSES: [&str; 8] = ["Alpha", "Alnum", "Digit", "Lower", "Upper", "Punct", "Space", "XDigit"];
    let (name, rest) = text.strip_prefix('{')?.split_once('}')?;
    CLASSES.contains(&name).then(|| (name.to_ascii_lowercase(), rest))
}

/// Translates a Java regular expression. Java's `\w` and `\d` are ASCII, which also keeps them small, and `\Q…\E`
/// quotes.
fn from_java(mut text: &str) -> String {
    let mut source = String::new();
    while let Some((before, after)) = text.split_once('\\') {
        source.push_str(before);
        let (escaped, rest) = after.split_at(after.ceil_char_boundary(1));
        text = rest;
        match escaped {
            "w" => source.push_str("[A-Za-z0-9_]"),
            "d" => source.push_str("[0-9]"),
            "," => source.push(','),
            "p" if let Some((class, after)) = posix_class(rest) => {
                source.extend(["[[:", &class, ":]]"]);
                text = after;
            }
            "Q" => {
                let (quoted, rest) = rest.split_once("\\E").unwrap_or((rest, ""));
                source.push_str(&fancy_regex::escape(quoted));
                text = rest;
            }
            _ => source.extend(["\\", escaped]),
        }
    }
    source + text
}

/// Writes the pattern for exactly this name, as an item of a list. Those end at a comma, and are trimmed.
pub(super) fn literal(name: &str) -> String {
    let escaped = fancy_regex::escape(name);
    let in_list = |(at, c): (usize, char)| match c {
        ',' => "\\,".to_owned(),
        _ if c.is_whitespace() && (at == 0 || at + c.len_utf8() == escaped.len()) => {
            format!("\\x{{{:x}}}", u32::from(c))
        }
        _ => c.to_string(),
    };
    escaped.char_indices().map(in_list).collect()
}

/// Splits at the commas that are not escaped or inside `[]` or `{}`.
pub(super) fn split_list(list: &str) -> Vec<&str> {
    let (mut escaped, mut closer) = (false, None);
    let is_separator = |c: char| {
        match (std::mem::take(&mut escaped), c) {
            (true, _) => {}
            (_, '\\') => escaped = true,
            (_, '[') if closer.is_none() => closer = Some(']'),
            (_, '{') if closer.is_none() => closer = Some('}'),
            _ if closer == Some(c) => closer = None,
            _ => return c == ',' && closer.is_none(),
        }
        false
    };
    list.split(is_separator).map(str::trim).filter(|item| !item.is_empty()).collect()
}

#[derive(Clone, Debug)]
enum ReplacementPart {
    Text(char),
    Group(usize),
}

/// A pattern and a replacement in Java's syntax: `$1`, `${name}`, and `\` to quote.
#[derive(Clone, Debug)]
pub struct Rewrite {
    pattern: Pattern,
    replacement: Vec<ReplacementPart>,
}

impl Rewrite {
    /// Parses a replacement. `None` if the replacement names a group that the pattern lacks.
    pub(super) fn new(pattern: Pattern, replacement: &str) -> Option<Self> {
        let Matcher::Regex(regex, _) = &pattern.matcher else { return None };
        let groups = regex.captures_len();
        let digit = |c: char| c.to_digit(10).map(|digit| digit as usize);
        let mut parts = Vec::new();
        let mut characters = replacement.chars().peekable();
        while let Some(c) = characters.next() {
            parts.push(match c {
                '\\' => ReplacementPart::Text(characters.next()?),
                '$' if characters.next_if_eq(&'{').is_some() => {
                    let name: String = characters.by_ref().take_while(|c| *c != '}').collect();
                    ReplacementPart::Group(regex.capture_names().position(|known| known == Some(&name))?)
                }
                '$' => {
                    let mut group = digit(characters.next()?).filter(|group| *group < groups)?;
                    while let Some(longer) =
                        characters.peek().and_then(|c| digit(*c)).map(|last| 10 * group + last)
                        && longer < groups
                    {
                        group = longer;
                        characters.next();
                    }
                    ReplacementPart::Group(group)
                }
                _ => ReplacementPart::Text(c),
            });
        }
        Some(Self { pattern, replacement: parts })
    }

    /// Rewrites a name. `None` if the pattern does not match.
    pub fn apply(&self, name: &str) -> Result<Option<String>> {
        let Some(captures) = self.pattern.captures(name)? else { return Ok(None) };
        let mut rewritten = String::new();
        for part in &self.replacement {
            match part {
                ReplacementPart::Text(c) => rewritten.push(*c),
                ReplacementPart::Group(group) => {
                    rewritten.extend(captures.get(*group).map(|found| found.as_str()))
                }
            }
            if rewritten.len() > name.len() + MAX_GROWTH_BYTES {
                return Err(Error::new(
                    Code::LimitExceeded,
                    format!(
                        "the replacement for option \"{}\" makes a name longer by more than {MAX_GROWTH_BYTES} bytes",
                        self.pattern.option
                    ),
                    "Use each group only once in the replacement.",
                ));
            }
        }
        Ok(Some(rewritten))
    }
}
