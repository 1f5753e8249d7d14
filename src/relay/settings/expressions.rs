//! Debezium Server's `${NAME}` and `${NAME:default}`, which name a variable of the environment or another property.

use std::collections::{HashMap, HashSet};

use super::MAX_BYTES;
use super::references::{ConfigProvider, Providers};

const MAX_DEPTH: usize = 32;

pub struct Expressions<'a> {
    properties: HashMap<String, String>,
    providers: &'a Providers,
    environment: &'a dyn ConfigProvider,
    /// The properties that an expression has named.
    pub used: HashSet<String>,
    /// How much more text may be read. Properties that name each other could multiply it.
    budget: usize,
}

impl<'a> Expressions<'a> {
    pub fn new(
        properties: HashMap<String, String>,
        providers: &'a Providers,
        environment: &'a dyn ConfigProvider,
    ) -> Self {
        Self { properties, providers, environment, used: HashSet::new(), budget: 4 * MAX_BYTES }
    }

    /// Replaces the expressions in a value. A variable becomes `${env:NAME}`, so that its value is not expanded again.
    ///
    /// With `keeps_unknown`, a name that nothing defines stays, as a transform's `${routedByValue}` must.
    pub fn expand(&mut self, text: &str, keeps_unknown: bool) -> Result<String, String> {
        self.expand_within(text, keeps_unknown, MAX_DEPTH)
    }

    fn expand_within(&mut self, mut text: &str, keeps_unknown: bool, depth: usize) -> Result<String, String> {
        let endless = || "its expressions name each other without end".to_owned();
        let depth = depth.checked_sub(1).ok_or_else(endless)?;
        self.budget = self.budget.checked_sub(text.len() + 1).ok_or_else(endless)?;
        let mut expanded = String::new();
        while let Some((before, after)) = text.split_once('$') {
            let is_escaped = before.ends_with('\\');
            expanded.push_str(before.strip_suffix('\\').unwrap_or(before));
            match after.strip_prefix('{').filter(|_| !is_escaped).and_then(split_at_end) {
                Some((expression, rest)) => {
                    expanded.push_str(&self.evaluate(expression, keeps_unknown, depth)?);
                    text = rest;
                }
                None if after.starts_with('{') && !is_escaped => return Ok(format!("{expanded}${after}")),
                None => {
                    expanded.push('$');
                    text = after.strip_prefix('$').filter(|_| !is_escaped).unwrap_or(after);
                }
            }
        }
        Ok(expanded + text)
    }

    fn evaluate(&mut self, expression: &str, keeps_unknown: bool, depth: usize) -> Result<String, String> {
        let (name, default) =
            expression.split_once(':').map_or((expression, None), |(name, default)| (name, Some(default)));
        if default.is_some_and(|default| default.starts_with(':') || self.providers.is_provider(name)) {
            return Ok(format!("${{{expression}}}"));
        }
        let plain = name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        let is_set = |name: &&str| !name.is_empty() && self.environment.variable(name).is_some();
        if let Some(variable) = [name, &plain, &plain.to_ascii_uppercase()].into_iter().find(is_set) {
            return Ok(format!("${{env:{variable}}}"));
        }
        self.used.insert(name.to_owned());
        match self.properties.get(name).cloned().or(default.map(str::to_owned)) {
            Some(text) => self.expand_within(&text, keeps_unknown, depth),
            None if keeps_unknown => Ok(format!("${{{expression}}}")),
            None => Err(format!("the environment variable {} is not set", plain.to_ascii_uppercase())),
        }
    }
}

/// Splits the text after `${` at the brace that closes it.
fn split_at_end(text: &str) -> Option<(&str, &str)> {
    let mut open = 1;
    let is_end = |(at, byte): &(usize, u8)| {
        open += i32::from(*byte == b'{' && text[..*at].ends_with('$')) - i32::from(*byte == b'}');
        open == 0
    };
    text.bytes().enumerate().find(is_end).map(|(at, _)| (&text[..at], &text[at + 1..]))
}
