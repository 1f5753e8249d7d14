//! Odd tables under random options. Each change ends, and gives JSON that fits its schema or one of our own errors.
//!
//! `GENERATED_SEEDS=first..end` runs other cases than the usual ones.

mod connect;
mod options;
mod reselect;
mod tables;

use std::ops::Range;
use std::rc::Rc;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use fastrand::Rng;
use options::{SAMPLES, pick};
use tables::{LONG_TEXT, logged, row, tuple, updated};
use wal2cdc_core::encode::{Control, Encoder, Io, Message, MessageSink, Position, Row, Transaction};
use wal2cdc_core::error::Code;
use wal2cdc_core::host::{Encoding, Host};
use wal2cdc_core::model::{Table, TextOutput};
use wal2cdc_core::options::Settings;
use wal2cdc_core::template::PreparedPlan;
use wal2cdc_core::{Error, Result};

const USUAL_SEEDS: Range<u64> = 0..3000;
/// A case takes about a millisecond.
const HUNG_AFTER: Duration = Duration::from_secs(30);
const OPERATIONS: usize = 8;

struct Server;

impl Host for Server {
    fn encoding(&self) -> Encoding {
        Encoding::Utf8
    }

    fn unpacked_len(&self, _: &[u8]) -> usize {
        LONG_TEXT.len()
    }

    fn briefly(&self, work: &mut dyn FnMut(&dyn Host)) {
        work(self)
    }

    fn unpack<'a>(&'a self, _: &'a [u8]) -> &'a [u8] {
        &LONG_TEXT
    }

    fn text_of(&self, _: &TextOutput, _: &[u8]) -> &[u8] {
        "(\"é\",\\)\n".as_bytes()
    }

    fn to_utf8(&self, _: &[u8]) -> (&[u8], bool) {
        panic!("the text is UTF-8")
    }

    fn now(&self) -> i64 {
        1_700_000_000_000_000
    }

    fn warn(&self, warning: &Error) {
        assert!(!warning.hint.is_empty(), "{warning}");
    }
}

#[derive(Default)]
struct Lines(Vec<String>);

impl MessageSink for Lines {
    fn send(&mut self, message: &[u8], _: bool) {
        self.0.extend(str::from_utf8(message).expect("UTF-8").split('\n').map(str::to_owned));
    }
}

fn operate(
    operation: usize,
    random: &mut Rng,
    (table, plan): (&Table, &PreparedPlan),
    encoder: &mut Encoder,
    io: &mut Io,
) -> Result<()> {
    let (old, at) = (row(random, table), Position { lsn: 80, xid: Some(9) });
    match operation {
        0 => encoder.insert(plan, Row::Heap(&tuple(table, &old)), at, io),
        1 => encoder.read(plan, Row::Heap(&tuple(table, &old)), "true", at, io),
        2..=4 => {
            let new = updated(random, table, &old);
            encoder.update(
                plan,
                logged(table, &old, Some(&new)).as_deref().map(Row::Heap),
                Row::Heap(&tuple(table, &new)),
                at,
                io,
            )
        }
        5 => encoder.delete(plan, logged(table, &old, None).as_deref().map(Row::Heap), at, io),
        6 => encoder.truncate(plan, at, io),
        _ => {
            let message = pick(random, &SAMPLES["messages"]);
            let [prefix, content] = [0, 1].map(|part| message[part].as_str().unwrap());
            encoder.message(Message { prefix, content: content.as_bytes(), transactional: true }, at, io)
        }
    }
}

/// Runs `changes` as an ordinary, a streamed or a prepared transaction, as far as the settings allow.
fn transaction(
    encoder: &mut Encoder,
    io: &mut Io,
    changes: impl FnOnce(&mut Encoder, &mut Io) -> Result<()>,
) -> Result<()> {
    let ended = Transaction { xid: Some(9), commit_lsn: Some(96), commit_time: Some(0), origin: None };
    let running = Transaction { xid: Some(9), ..Transaction::default() };
    if encoder.settings().streaming {
        encoder.control(Control::StreamStart, running.clone(), 0, io)?;
        changes(encoder, io)?;
        encoder.control(Control::StreamStop, running, 0, io)?;
        encoder.control(Control::StreamCommit, ended, 128, io).map(drop)
    } else if encoder.settings().two_phase {
        encoder.control(Control::BeginPrepare("gid"), ended.clone(), 0, io)?;
        changes(encoder, io)?;
        encoder.control(Control::Prepare("gid"), ended, 128, io).map(drop)
    } else {
        encoder.begin(ended);
        changes(encoder, io)?;
        encoder.commit(128, io).map(drop)
    }
}

/// Runs each operation once, and returns the messages and the errors.
fn encode_case(random: &mut Rng, table: &Table, settings: &Rc<Settings>) -> (Vec<String>, Vec<Error>) {
    let (mut lines, mut errors) = (Lines::default(), Vec::new());
    match PreparedPlan::compile(table, settings, &Server) {
        Ok(plan) => {
            let mut encoder = Encoder::new(Rc::clone(settings), "shop", Encoding::Utf8);
            let mut operations = Vec::from_iter(0..OPERATIONS);
            random.shuffle(&mut operations);
            for pair in operations.chunks(2) {
                let changes = |encoder: &mut Encoder, io: &mut Io| {
                    pair.iter()
                        .try_for_each(|&operation| operate(operation, random, (table, &plan), encoder, io))
                };
                errors.extend(
                    transaction(&mut encoder, &mut Io { host: &Server, sink: &mut lines }, changes).err(),
                );
            }
        }
        Err(error) => errors.push(error),
    }
    (lines.0, errors)
}

/// Returns the number of messages.
fn run_case(random: &mut Rng, table: &Table, settings: Settings) -> std::result::Result<usize, String> {
    let settings = Rc::new(settings);
    let (lines, errors) = encode_case(random, table, &settings);
    if let Some(error) = errors.iter().find(|error| error.code == Code::Corrupt || error.hint.is_empty()) {
        return Err(error.to_string());
    }
    lines.iter().try_for_each(|line| connect::check(line, &settings))?;
    Ok(lines.len())
}

fn seeds() -> Range<u64> {
    let Ok(given) = std::env::var("GENERATED_SEEDS") else { return USUAL_SEEDS };
    let (first, end) = given.split_once("..").expect("GENERATED_SEEDS=first..end");
    first.parse().unwrap()..end.parse().unwrap()
}

#[test]
fn every_change_ends_in_valid_json_or_a_clear_error() {
    let (started, watchdog) = channel();
    let cases = std::thread::spawn(move || {
        let (mut messages, mut failures) = (0, Vec::new());
        for seed in seeds() {
            let random = &mut Rng::with_seed(seed);
            let ((options, settings), table) = (options::valid(random), tables::table(random));
            started.send(format!("seed {seed} with {options}")).unwrap();
            match run_case(random, &table, settings) {
                Ok(sent) => messages += sent,
                Err(failure) => failures.push(format!("seed {seed}: {failure}\n  with {options}")),
            }
        }
        (messages, failures)
    });
    let mut case = String::new();
    loop {
        match watchdog.recv_timeout(HUNG_AFTER) {
            Ok(next) => case = next,
            Err(RecvTimeoutError::Timeout) => panic!("{case} hangs"),
            Err(RecvTimeoutError::Disconnected) => break,
        }
    }
    let (messages, failures) = cases.join().unwrap_or_else(|_| panic!("{case} panicked"));
    assert!(
        failures.is_empty(),
        "{} failures:\n{}",
        failures.len(),
        failures[..failures.len().min(40)].join("\n")
    );
    assert!(messages >= 3 * (seeds().count() - 1), "only {messages} messages: most cases end in an error");
}
