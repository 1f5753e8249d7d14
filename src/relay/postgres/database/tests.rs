use std::io;
use std::time::Instant;

use serde_json::{Value, json};

use super::*;
use crate::error::Error;

/// Environment variables, and files by their paths.
struct Surroundings(Value);

impl ConfigProvider for Surroundings {
    fn variable(&self, name: &str) -> Option<String> {
        self.0[name].as_str().map(str::to_owned)
    }

    fn file(&self, path: &str) -> io::Result<String> {
        self.variable(path).ok_or(io::ErrorKind::NotFound.into())
    }

    fn is_system(&self) -> bool {
        true
    }
}

fn take(prefix: &'static str, settings: Value, surroundings: Value) -> Result<Database> {
    let provider = Surroundings(surroundings);
    Database::take_under(prefix, &mut Document::parse(settings.to_string().as_bytes(), &provider)?, &provider)
}

fn source(extra: Value, surroundings: Value) -> Result<Database> {
    let mut all = json!({"database.hostname": "db", "database.user": "cdc", "database.dbname": "shop"});
    all.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
    take("database.", all, surroundings)
}

#[test]
fn hosts_are_read_as_people_write_them() {
    for (hosts, port, expected) in [
        ("a:1", "", "a:1"),
        ("a:1, b", "2", "a:1, b:2"),
        ("a,b,c", "1,,3", "a:1, b:5432, c:3"),
        ("::1,[::1],[fe80::1%eth0]:7", "", "[::1]:5432, [::1]:5432, [fe80::1%eth0]:7"),
        ("/run/my pg", "6", "/run/my pg/.s.PGSQL.6"),
        ("postgres://a:1,[::1]:2/shop", "", "a:1, [::1]:2"),
        ("postgresql://%2Frun%2Fpg:7", "", "/run/pg/.s.PGSQL.7"),
        ("postgresql:///shop?host=/run/pg&port=7", "", "/run/pg/.s.PGSQL.7"),
    ] {
        let database = source(json!({"database.hostname": hosts, "database.port": port}), json!({}));
        assert_eq!(database.unwrap().address(), expected);
    }
}

#[test]
fn a_uri_gives_every_parameter() {
    let uri =
        "postgresql://c%20dc:p%40s+s@a/sh%2Fop?sslmode=require&channel_binding=require&application_name=x";
    let database = take("database.", json!({"database.hostname": uri}), json!({})).unwrap();
    assert_eq!((database.user.as_str(), database.name.as_str()), ("c dc", "sh/op"));
    assert_eq!(database.given_password().unwrap(), "p@s+s");
    assert_eq!(database.security.ssl_mode, SslMode::Require);
    assert_eq!(database.security.channel_binding, ChannelBinding::Require);

    let uri = "jdbc:postgresql://a,b/shop?user=a@b&ssl=true&targetServerType=preferSecondary";
    let database = take("database.", json!({"database.hostname": uri}), json!({})).unwrap();
    assert_eq!((database.security.ssl_mode, database.target), (SslMode::VerifyFull, Target::PreferStandby));
    assert_eq!(database.user, "a@b");
}

#[test]
fn a_mistake_is_named_and_no_password_is_repeated() {
    for (key, value, cause) in [
        ("database.hostname", "host=a password=hunter2", "is not a host"),
        ("database.hostname", "cdc:hunter2@a", "is not a host"),
        ("database.hostname", "a,,b", "is not a host"),
        ("database.hostname", "a:0", "is not a host"),
        ("database.hostname", "mysql://cdc:hunter2@a", "scheme"),
        ("database.hostname", "postgres://cdc:1/hunter2@a/shop", "not encoded"),
        ("database.hostname", "postgres://cdc:x@hunter2@a/shop", "not encoded"),
        ("database.hostname", "postgres://cdc:hunter2@a/other", "differ"),
        ("database.hostname", "postgres://a?sslmod=require", "sslmod"),
        ("database.dbname", "postgres://cdc:hunter2@a/shop", "database's name"),
        ("database.port", "1,2", "2 items for 1 hosts"),
        ("database.sslkey", "a\0b", "zero byte"),
        ("database.gssEncMode", "require", "GSSAPI"),
        ("database.sslcertmode", "require", "cannot be"),
        ("database.require_auth", "md5,!password", "cannot hold"),
        ("driver.channelBinding", "yes", "cannot be"),
    ] {
        let message = source(json!({key: value}), json!({})).err().expect(value).to_string();
        assert!(
            message.contains(key) && message.contains(cause) && !message.contains("hunter2"),
            "{message}"
        );
    }
}

#[test]
fn settings_come_before_the_service_and_that_before_the_environment() {
    let surroundings = json!({
        "HOME": "/h", "PGSERVICE": "shop", "PGHOST": "env", "PGPORT": "7", "PGUSER": "env", "PGSSLMODE": "disable",
        "/h/.pg_service.conf": "[other]\nuser=other\n[shop]\n# ours\ndbname=listed\nsslmode=verify-ca\n[last]\nhost=x",
    });
    let database = take("database.", json!({"database.dbname": "set"}), surroundings.clone()).unwrap();
    assert_eq!((database.address().as_str(), &*database.user, &*database.name), ("env:7", "env", "set"));
    assert_eq!(database.security.ssl_mode, SslMode::VerifyCa);
    assert_eq!(source(json!({}), surroundings).unwrap().address(), "db:5432");
    assert!(source(json!({}), json!({"PGSERVICE": "gone"})).err().unwrap().message.contains("\"gone\""));
}

#[test]
fn another_prefix_takes_nothing_of_the_source() {
    let settings = json!({"sink.postgres.hostname": "copy:6", "sink.postgres.user": "u", "sink.postgres.dbname": "d",
        "database.password": "source", "driver.sslmode": "require"});
    let database = take("sink.postgres.", settings, json!({"PGPASSWORD": "source"})).unwrap();
    assert_eq!((database.address().as_str(), database.given_password()), ("copy:6", None));
    assert_eq!(database.security.ssl_mode, SslMode::Prefer);
}

#[test]
fn a_line_of_the_password_file_has_wildcards_and_escapes() {
    let find = |line| password::match_line(line, ["::1", "5432", "shop", "cdc"]);
    assert_eq!(find(r"\:\:1:*:shop:cdc:a\:b\\c:rest").unwrap(), r"a:b\c");
    assert_eq!(find("*:*:*:*:é ").unwrap(), "é ");
    assert_eq!([r"\*:*:*:*:x", "*:5433:*:*:x", "*:*:*:cdc", ""].map(find), [None, None, None, None]);
}

#[test]
fn a_refusal_is_waited_out_for_a_while_if_a_file_that_has_worked_may_change() {
    let password =
        |text| source(json!({"database.password": text}), json!({"/token": "t"})).unwrap().password;
    let (in_file, fixed, start) = (password("${file:/token}"), password("t"), Instant::now());
    let passes = |password: &Password, seconds| {
        password.excuse(Error::fatal("refused"), start + Duration::from_secs(seconds)).transient
    };
    assert!(!passes(&in_file, 0));
    in_file.note_accepted();
    fixed.note_accepted();
    assert!(!passes(&fixed, 0));
    assert_eq!([10, 189, 190].map(|seconds| passes(&in_file, seconds)), [true, true, false]);
    in_file.note_accepted();
    assert!(passes(&in_file, 1000));
}

#[test]
fn a_session_keeps_its_server_until_its_lease_ends() {
    let database = source(json!({"database.hostname": "/a,/b"}), json!({})).unwrap();
    let [first, second] = [0, 1].map(|index| database.hosts[index].places().unwrap().remove(0));
    let lease = database.settle(&first).unwrap();
    assert!(database.clone().settle(&second).is_none() && database.settle(&first).is_some());
    drop(lease);
    assert!(!database.has_left(&first));
    assert!(database.settle(&second).is_some() && database.has_left(&first));
}
