//! The command line and the log.

mod signals;

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Arg, ArgAction, Command, value_parser};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;
use wal2cdc_relay::{Config, Destination, Error, Pipeline, Result, commands};

const BAD_CONFIGURATION: u8 = 2;
const COPY_DIFFERS: u8 = 3;

fn main() -> ExitCode {
    let arguments = command_line().get_matches();
    let (command, arguments) = arguments.subcommand().expect("clap requires a command");
    let path: &PathBuf = arguments.get_one("config").expect("clap requires the file");
    start_log();

    let configured = Config::read(path).and_then(|config| Ok((config.destination()?, config)));
    let (mut destination, config) = match configured {
        Ok(both) => both,
        Err(error) => {
            print(&error);
            return ExitCode::from(BAD_CONFIGURATION);
        }
    };
    let text = |name| arguments.get_one::<String>(name).map(String::as_str);
    let outcome = match command {
        "backfill" => {
            let tables: Vec<String> = arguments.get_many("table").unwrap_or_default().cloned().collect();
            commands::backfill(&config, &mut destination, &tables, text("where"))
        }
        "check" => commands::check(&config, &mut destination),
        "reset" => commands::reset(&config, &mut destination),
        "skip" => commands::skip(&config, &mut destination, text("event").expect("clap requires it")),
        "status" => commands::status(&config, &mut destination),
        "verify" => match commands::verify(&config, &mut destination, arguments.get_flag("repair")) {
            Ok(false) => return ExitCode::from(COPY_DIFFERS),
            outcome => outcome.map(drop),
        },
        _ => return exit_code(run(config, destination).inspect_err(log)),
    };
    exit_code(outcome.map_err(|error| config.name_file(error)).inspect_err(print))
}

fn exit_code(outcome: Result<()>) -> ExitCode {
    if outcome.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn run(config: Config, destination: Destination) -> Result<()> {
    let pipeline = Pipeline::new(config, destination);
    signals::listen(pipeline.stop_handle())?;
    pipeline.run().inspect(|()| signals::log_stopped())
}

fn command_line() -> Command {
    let help = include_str!("help.txt");
    let file =
        Arg::new("config").value_name("CONFIG.json").required(true).value_parser(value_parser!(PathBuf));
    let command = |name, about| Command::new(name).about(about).arg(&file).after_help(help);
    Command::new("wal2cdc-relay")
        .version(env!("CARGO_PKG_VERSION"))
        .about(env!("CARGO_PKG_DESCRIPTION"))
        .override_usage("wal2cdc-relay <COMMAND> CONFIG.json")
        .after_help(help)
        .subcommand_required(true)
        .arg_required_else_help(true)
        .subcommand(command("run", "Send the snapshot, then stream changes"))
        .subcommand(command("check", "Test both ends, and print what would keep the relay from running"))
        .subcommand(command(
            "status",
            "Show the position, the lag, the first load and what holds the relay up",
        ))
        .subcommand(
            command(
                "backfill",
                "Send tables' rows again through the running relay, and wait until the sink has them",
            )
            .arg(Arg::new("table").value_name("TABLE").num_args(0..).help("By default every captured table"))
            .arg(
                Arg::new("where")
                    .long("where")
                    .value_name("SQL")
                    .help("Only the rows that meet this condition"),
            ),
        )
        .subcommand(
            command("skip", "Pass over one refused record at the next start").arg(
                Arg::new("event")
                    .long("event")
                    .value_name("POSITION")
                    .required(true)
                    .help("As the error printed it"),
            ),
        )
        .subcommand(
            command("verify", "Compare a PostgreSQL copy with its source, while both are being written").arg(
                Arg::new("repair")
                    .long("repair")
                    .action(ArgAction::SetTrue)
                    .help("Mend the rows that differ"),
            ),
        )
        .subcommand(command("reset", "Forget the stored position, so that the next run is a first start"))
}

/// Starts the log on standard error: for people on a terminal, and as JSON lines anywhere else.
fn start_log() {
    let log = tracing_subscriber::fmt().with_writer(io::stderr).with_target(false).log_internal_errors(false);
    // The clouds' clients would log the ids of credentials.
    let own = Targets::new().with_target("wal2cdc_relay", Level::INFO);
    if io::stderr().is_terminal() {
        log.finish().with(own).init();
    } else {
        log.json().flatten_event(true).finish().with(own).init();
    }
}

fn print(error: &Error) {
    let _ = writeln!(io::stderr(), "wal2cdc-relay: {error}");
}

fn log(error: &Error) {
    if io::stderr().is_terminal() {
        print(error);
    } else {
        tracing::error!(hint = error.hint, sqlstate = error.sqlstate, "{}", error.message);
    }
}
