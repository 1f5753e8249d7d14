//! Embeds a pipeline with a sink of its own, which prints each change of a row. It stops when its input ends.
//!
//! ```sh
//! cargo run --release -p wal2cdc-relay --example embedded -- settings.json shop.position
//! ```

use std::io::{self, Write};
use std::{env, fs, thread};

use wal2cdc_relay::{Config, Destination, Error, Pipeline, PositionFile, Record, Result, Sink};

#[derive(Default)]
struct Printer {
    unflushed: String,
}

impl Sink for Printer {
    fn open(&mut self) -> Result<()> {
        self.unflushed.clear();
        Ok(())
    }

    fn send(&mut self, records: &[Record]) -> Result<()> {
        for record in records {
            if let (Some(operation), Some(table), Some(key)) =
                (record.operation(), record.table(), record.key)
            {
                self.unflushed += &format!("{operation:?} {table} {key}\n");
            }
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        let text = std::mem::take(&mut self.unflushed);
        io::stdout()
            .write_all(text.as_bytes())
            .map_err(|cause| Error::fatal(format!("cannot print: {cause}")))
    }
}

fn main() -> std::result::Result<(), Box<dyn std::error::Error>> {
    let (Some(settings), Some(position)) = (env::args_os().nth(1), env::args_os().nth(2)) else {
        return Err("usage: embedded SETTINGS.json POSITION_FILE".into());
    };
    let config = Config::without_sink(&fs::read_to_string(settings)?)?;
    let pipeline = Pipeline::new(config, Destination::new(Printer::default(), PositionFile::new(position)));

    // The pipeline logs why it is waiting, as when the server is away.
    tracing_subscriber::fmt().with_writer(io::stderr).init();
    let handle = pipeline.stop_handle();
    thread::spawn(move || {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        handle.stop();
    });
    Ok(pipeline.run()?)
}
