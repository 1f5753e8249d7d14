//! Connection URIs, as libpq and the JDBC driver take them.

use percent_encoding::percent_decode_str;

/// Whether the text starts like a URI, of any scheme.
pub fn is_uri(text: &str) -> bool {
    !text.starts_with('/') && text.contains("://")
}

/// Splits a URI into keywords and values. The error completes "is a URI", and never quotes a part of it.
pub fn parse(uri: &str) -> Result<Vec<(String, String)>, &'static str> {
    let (scheme, rest) = uri.split_once("://").unwrap_or_default();
    let is_jdbc = match scheme.to_ascii_lowercase().as_str() {
        "postgresql" | "postgres" => false,
        "jdbc:postgresql" => true,
        _ => return Err("whose scheme is not postgresql"),
    };
    let (account, rest) =
        rest.split_once('@').filter(|(account, _)| !account.contains('/')).unwrap_or(("", rest));
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (hosts, name) = rest.split_once('/').unwrap_or((rest, ""));
    let (user, password) = account.split_once(':').unwrap_or((account, ""));
    // Such a URI would put a piece of its password into the host's or the database's name, and so into messages.
    if rest.contains('@')
        || query.split('&').any(|pair| pair.split('=').next().is_some_and(|name| name.contains('@')))
    {
        return Err("with an @ or a / that is not encoded");
    }
    let decode = |text: &str| {
        percent_decode_str(text).decode_utf8().map(String::from).map_err(|_| "that does not decode to UTF-8")
    };
    let mut parameters = Vec::new();
    for (keyword, text) in [("host", hosts), ("user", user), ("password", password), ("dbname", name)] {
        parameters.push((keyword.to_owned(), decode(text)?));
    }
    let mut wants_tls = false;
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        match pair.split_once('=').ok_or("with a parameter that has no value")? {
            ("ssl", "true") => wants_tls = true,
            (keyword, text) if is_jdbc => {
                parameters.push((decode(keyword)?, decode(&text.replace('+', " "))?))
            }
            (keyword, text) => parameters.push((decode(keyword)?, decode(text)?)),
        }
    }
    if wants_tls && !parameters.iter().any(|(keyword, _)| keyword == "sslmode") {
        parameters.push(("sslmode".into(), if is_jdbc { "verify-full" } else { "require" }.into()));
    }
    Ok(parameters)
}
