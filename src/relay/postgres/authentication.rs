//! Answers the server's request for a password: SCRAM, MD5 or clear text.

use fallible_iterator::FallibleIterator;
use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{self, SCRAM_SHA_256, SCRAM_SHA_256_PLUS, ScramSha256};
use postgres_protocol::message::backend::{AuthenticationSaslBody, Message};
use postgres_protocol::message::frontend;

use super::connection::{Connection, unexpected_message};
use super::database::{ChannelBinding, Database, Host};
use crate::error::{Error, Result};

/// Logs in. A method that `channel_binding` or `require_auth` rules out is refused before a password is sent.
pub fn authenticate(connection: &mut Connection, database: &Database, host: &Host) -> Result<()> {
    let password = || {
        database.password.look_up(host, &database.name, &database.user)?.ok_or_else(|| {
            Error::fatal(format!("the server wants a password for user \"{}\"", database.user)).hint(format!(
                "Set {}password, for example to \"${{env:NAME}}\", or add a line to the password file, ~/.pgpass.",
                database.prefix
            ))
        })
    };
    let mut was_asked = false;
    loop {
        match connection.receive()? {
            Message::AuthenticationOk if was_asked => return Ok(()),
            Message::AuthenticationOk => return allow(database, "none", false),
            Message::AuthenticationCleartextPassword => {
                let password = allow(database, "password", false).and_then(|()| password())?;
                connection.send(|out| frontend::password_message(password.as_bytes(), out))?;
            }
            Message::AuthenticationMd5Password(request) => {
                let password = allow(database, "md5", false).and_then(|()| password())?;
                let hash = md5_hash(database.user.as_bytes(), password.as_bytes(), request.salt());
                connection.send(|out| frontend::password_message(hash.as_bytes(), out))?;
            }
            Message::AuthenticationSasl(offer)
                if offers(&offer, SCRAM_SHA_256) || offers(&offer, SCRAM_SHA_256_PLUS) =>
            {
                let may_bind = database.security.channel_binding != ChannelBinding::Disable;
                let (mechanism, binding) = match connection.channel_binding().filter(|_| may_bind) {
                    Some(hash) if offers(&offer, SCRAM_SHA_256_PLUS) => {
                        (SCRAM_SHA_256_PLUS, sasl::ChannelBinding::tls_server_end_point(hash))
                    }
                    Some(_) => (SCRAM_SHA_256, sasl::ChannelBinding::unrequested()),
                    None => (SCRAM_SHA_256, sasl::ChannelBinding::unsupported()),
                };
                allow(database, "scram-sha-256", mechanism == SCRAM_SHA_256_PLUS)?;
                scram(connection, mechanism, binding, password()?.as_bytes())?;
            }
            _ => {
                return Err(Error::fatal("the server wants an authentication method that the relay lacks")
                    .hint("In pg_hba.conf, use scram-sha-256, cert, peer, md5 or a password method."));
            }
        }
        was_asked = true;
    }
}

fn offers(offer: &AuthenticationSaslBody, mechanism: &str) -> bool {
    offer.mechanisms().any(|name| Ok(name == mechanism)).unwrap_or(false)
}

fn allow(database: &Database, method: &str, is_bound: bool) -> Result<()> {
    if database.security.channel_binding == ChannelBinding::Require && !is_bound {
        return Err(Error::fatal(format!(
            "channel binding is required, but the server's method \"{method}\" has none on this connection"
        ))
        .hint("Channel binding needs TLS up to the server itself, and scram-sha-256 in pg_hba.conf."));
    }
    if !database.security.methods.contains(&method) {
        return Err(Error::fatal(format!("require_auth does not allow the server's method \"{method}\""))
            .hint("The method is the one of the first line in pg_hba.conf that fits the connection."));
    }
    Ok(())
}

fn scram(
    connection: &mut Connection,
    mechanism: &str,
    binding: sasl::ChannelBinding,
    password: &[u8],
) -> Result<()> {
    let failed = |cause| Error::fatal(format!("the SCRAM exchange failed: {cause}"));
    let mut exchange = ScramSha256::new(password, binding);
    connection.send(|out| frontend::sasl_initial_response(mechanism, exchange.message(), out))?;
    let Message::AuthenticationSaslContinue(challenge) = connection.receive()? else {
        return Err(unexpected_message());
    };
    exchange.update(challenge.data()).map_err(failed)?;
    connection.send(|out| frontend::sasl_response(exchange.message(), out))?;
    let Message::AuthenticationSaslFinal(proof) = connection.receive()? else {
        return Err(unexpected_message());
    };
    exchange.finish(proof.data()).map_err(failed)
}
