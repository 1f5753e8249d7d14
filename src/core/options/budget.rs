//! What all the regular expressions of one set of options may cost. Compiling cannot be cancelled, so the cost is
//! judged beforehand, from the syntax tree.

use std::cell::Cell;

use fancy_regex::Expr;

use crate::error::{Code, Error, Result};

/// Names without special characters are compared directly and do not count.
const MAX_EXPRESSIONS: usize = 1000;
/// In units of about one state of an automaton.
const MAX_STATES: usize = 500_000;
/// A class or a look-around may become an automaton of its own.
const AUTOMATON: usize = 40;
const CLASS: usize = 4;
const UNICODE_CLASS: usize = 1000;

#[derive(Default)]
pub struct PatternBudget {
    expressions: Cell<usize>,
    states: Cell<usize>,
}

impl PatternBudget {
    /// Returns the expression's number of states.
    pub fn charge(&self, option: &str, expression: &Expr) -> Result<usize> {
        let states = states(expression, 1);
        self.expressions.update(|count| count + 1);
        self.states.update(|sum| sum.saturating_add(states));
        let (problem, hint) = if self.expressions.get() > MAX_EXPRESSIONS {
            (
                format!("passes the limit of {MAX_EXPRESSIONS} regular expressions"),
                "Plain names do not count. Join the others with \"|\".",
            )
        } else if self.states.get() > MAX_STATES {
            (
                format!("makes the regular expressions too complex: over {MAX_STATES} states in all"),
                "Counted repetitions and Unicode classes cost most. Use + in place of {1,63}, and \\w in place of \\pL.",
            )
        } else {
            return Ok(states);
        };
        Err(Error::new(Code::LimitExceeded, format!("option \"{option}\" {problem}"), hint))
    }
}

/// Estimates the states that an expression compiles to. `copies` is how often the repetitions around the expression
/// unroll it. The parser limits the depth.
fn states(expression: &Expr, copies: usize) -> usize {
    let sum = |parts: &mut dyn Iterator<Item = &Expr>| {
        parts.map(|part| states(part, copies)).fold(0, usize::saturating_add)
    };
    match expression {
        Expr::Concat(parts) | Expr::Alt(parts) => sum(&mut parts.iter()),
        Expr::Group(inner) => states(inner, copies),
        Expr::LookAround(inner, _) | Expr::AtomicGroup(inner) => {
            states(inner, copies).saturating_add(AUTOMATON)
        }
        Expr::Conditional { condition, true_branch, false_branch } => {
            sum(&mut [condition, true_branch, false_branch].into_iter().map(Box::as_ref))
                .saturating_add(AUTOMATON)
        }
        Expr::Repeat { child, lo, hi, .. } => {
            let most = if *hi == usize::MAX { *lo } else { *hi };
            states(child, copies.saturating_mul(most.max(1)))
        }
        Expr::Delegate { inner, .. } => {
            let is_unicode = [r"\p", r"\P", r"\W", r"\D"].iter().any(|class| inner.contains(class));
            copies.saturating_mul(if is_unicode { UNICODE_CLASS } else { CLASS }).saturating_add(AUTOMATON)
        }
        Expr::Any { .. } => copies.saturating_mul(CLASS),
        Expr::Literal { .. } => copies,
        _ => copies.saturating_add(AUTOMATON),
    }
}
