//! Passwords, which are looked up again for each connection, since a token expires.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::parameters::{Given, Parameters};
use super::{Host, uri};
use crate::error::{Error, Result};
use crate::settings::{ConfigProvider, System, expand, reads_file};

/// How long a file may lag behind a password that has been changed on the server.
const ROTATION_TIME: Duration = Duration::from_secs(180);
/// The folders that builds of libpq have as their default, and that the password file calls `localhost`.
const USUAL_SOCKET_FOLDERS: [&str; 3] = ["/var/run/postgresql", "/run/postgresql", "/tmp"];

#[derive(Clone)]
pub struct Password {
    given: Option<Given>,
    /// libpq's password file, for when none is given.
    file: Option<String>,
    logins: Arc<Mutex<Logins>>,
}

#[derive(Default)]
struct Logins {
    has_used_file: bool,
    has_succeeded: bool,
    refused_since: Option<Instant>,
}

/// Gives a secret as it is now. While its file is being replaced, that is the value from the start.
pub fn current(given: &Given, keyword: &str) -> String {
    let expanded = given.written.as_ref().and_then(|written| expand(written, &System).ok());
    let part = |whole: String| {
        let mut parts = uri::parse(whole.trim()).ok()?.into_iter();
        parts.rfind(|(name, _)| name == keyword).map(|(_, text)| text)
    };
    let text = if given.is_in_uri { expanded.and_then(part) } else { expanded };
    text.filter(|text| !text.is_empty()).unwrap_or_else(|| given.text.clone())
}

impl Password {
    pub(super) fn read(parameters: &Parameters) -> Self {
        let in_home = || parameters.home.as_ref().map(|home| format!("{home}/.pgpass"));
        let file = parameters.get("passfile").map(|given| given.text.clone()).or_else(in_home);
        let given = parameters.get("password").cloned();
        let written = given.as_ref().and_then(|given| given.written.as_ref());
        let has_used_file = written.is_some_and(|written| reads_file(written));
        Self { given, file, logins: Arc::new(Mutex::new(Logins { has_used_file, ..Logins::default() })) }
    }

    pub(super) fn given(&self) -> Option<String> {
        self.given.as_ref().map(|given| current(given, "password"))
    }

    /// Gives the password for a login, if there is one.
    pub fn look_up(&self, host: &Host, database: &str, user: &str) -> Result<Option<String>> {
        if self.given.is_some() {
            return Ok(self.given());
        }
        let Some((path, Ok(status))) = self.file.as_ref().map(|path| (path, fs::metadata(path))) else {
            return Ok(None);
        };
        if !status.is_file() || status.permissions().mode() & 0o077 != 0 {
            return Err(Error::fatal(format!(
                "the password file {path} is not a plain file that is its owner's alone"
            ))
            .hint(format!("Run: chmod 600 {}", shell_words::quote(path))));
        }
        let content =
            System.file(path).map_err(|cause| Error::fatal(format!("cannot read {path}: {cause}")))?;
        let usual = USUAL_SOCKET_FOLDERS.contains(&host.name.as_str()).then_some("localhost");
        let port = host.port.to_string();
        let in_line = |line| {
            usual
                .into_iter()
                .chain([host.name.as_str()])
                .find_map(|name| match_line(line, [name, &port, database, user]))
        };
        let password = content.lines().filter(|line| !line.starts_with('#')).find_map(in_line);
        self.logins().has_used_file |= password.is_some();
        Ok(password.filter(|password| !password.is_empty()))
    }

    pub fn note_accepted(&self) {
        let mut logins = self.logins();
        (logins.has_succeeded, logins.refused_since) = (true, None);
    }

    /// Makes a refused login transient for a while, if the password has worked before and its file may yet change.
    pub fn excuse(&self, refusal: Error, now: Instant) -> Error {
        let mut logins = self.logins();
        if !logins.has_succeeded || !logins.has_used_file {
            return refusal;
        }
        if now.duration_since(*logins.refused_since.get_or_insert(now)) >= ROTATION_TIME {
            return refusal;
        }
        let hint = format!(
            "The password's file is read again at each attempt. The relay stops after {} minutes of refusals.",
            ROTATION_TIME.as_secs() / 60
        );
        let mut refusal = refusal.hint(hint);
        refusal.transient = true;
        refusal
    }

    fn logins(&self) -> MutexGuard<'_, Logins> {
        self.logins.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Gives the password of a line `host:port:database:user:password`, if its first four fields are `*` or as wanted.
pub(super) fn match_line(mut line: &str, wanted: [&str; 4]) -> Option<String> {
    for value in wanted {
        let (field, rest) = next_field(line);
        if field != value && !line.starts_with("*:") {
            return None;
        }
        line = rest?;
    }
    Some(next_field(line).0)
}

/// Splits at the first colon without a backslash before it.
fn next_field(line: &str) -> (String, Option<&str>) {
    let (mut field, mut characters) = (String::new(), line.chars());
    while let Some(character) = characters.next() {
        match character {
            ':' => return (field, Some(characters.as_str())),
            '\\' => field.push(characters.next().unwrap_or('\\')),
            other => field.push(other),
        }
    }
    (field, None)
}
