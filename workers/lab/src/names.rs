//! The only forms in which a caller's text reaches a program, a path or U-Boot. fc-client and
//! fc-server put some of their arguments into shell commands, so an argv alone is not enough.

use bulkhead_ipc::Error;

fn is_made_of(text: &str, others: &str, longest: usize) -> bool {
    (1..=longest).contains(&text.len())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || others.contains(c))
}

/// A board, a mode, a build or the like.
pub fn word<'a>(what: &str, text: &'a str) -> Result<&'a str, Error> {
    match is_made_of(text, "._-", 100) && text.starts_with(|c: char| c.is_ascii_alphanumeric()) {
        true => Ok(text),
        false => Err(Error::invalid(
            format!("{what} is not a plain name"),
            "Use letters, digits, `.`, `_` and `-`, and start with a letter or digit.",
        )),
    }
}

/// A path that cannot climb, be an option, or mean anything to a shell.
pub fn path<'a>(what: &str, text: &'a str) -> Result<&'a str, Error> {
    match is_made_of(text, "._-+/", 400)
        && !text.starts_with('-')
        && text.split('/').all(|part| part != "..")
    {
        true => Ok(text),
        false => Err(Error::invalid(
            format!("{what} is not a plain path"),
            "Use letters, digits and `._-+/`, with no `..`.",
        )),
    }
}

/// The caller's name at the farm and for its work folder. fc-client hides owners with "fc" in them.
pub fn caller(identity: &str) -> Result<String, Error> {
    match is_made_of(identity, ":_-", 64) && identity.starts_with(|c: char| c.is_ascii_alphabetic())
    {
        true => Ok(identity.replace(':', "+").replace("fc", "f.c")),
        false => Err(Error::internal("the caller's identity is malformed")),
    }
}
