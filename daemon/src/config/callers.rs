//! `[callers.*]`.

use bulkhead_ipc::{Object, Rejection};
use nix::unistd::{Gid, Group, Uid, User};
use serde::Deserialize;

use super::each;
use super::roles::Roles;
use crate::policy::{Policy, Rule, Subject};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Table {
    token_sha256: Option<String>,
    user: Option<Account>,
    group: Option<Account>,
    #[serde(default)]
    stdio: bool,
    #[serde(default)]
    anonymous: bool,
    role: String,
    #[serde(default)]
    approver: bool,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a name or a number")]
enum Account {
    Id(u32),
    Name(String),
}

/// The policy, and whether it names anyone on the socket.
pub fn policy(callers: &Object, roles: &Roles, own_uid: Uid) -> Result<(Policy, bool), Rejection> {
    let mut taken: Vec<(Subject, String)> = Vec::new();
    let mut rules = each("callers", callers, |name, table| {
        let table: Table = Rejection::parse(table)?;
        let subject = table.subject()?;
        if let Some((_, other)) = taken.iter().find(|(known, _)| *known == subject) {
            return Err(Rejection::new(
                "",
                format!("this is the same caller as {other}; remove one"),
            ));
        }
        taken.push((subject, name.to_owned()));
        if table.approver && !matches!(subject, Subject::User(_) | Subject::Group(_)) {
            return Err(Rejection::new(
                "approver",
                "approvers use the socket, so name a user or a group",
            ));
        }
        Ok(Rule {
            name: name.to_owned(),
            subject,
            role: roles.find("role", &table.role)?,
            approver: table.approver,
        })
    })?;

    let names_peers =
        rules.iter().any(|rule| matches!(rule.subject, Subject::User(_) | Subject::Group(_)));
    // Whoever started Bulkhead, or could replace it, needs no table.
    let mut implied = vec![("stdio", Subject::Stdio)];
    if !names_peers {
        implied.extend([("owner", Subject::User(own_uid.as_raw())), ("root", Subject::User(0))]);
    }
    for (name, subject) in implied {
        if rules.iter().all(|rule| rule.subject != subject) {
            rules.push(Rule {
                name: name.to_owned(),
                subject,
                role: roles.find("", "default")?,
                approver: false,
            });
        }
    }
    Ok((Policy { rules }, names_peers))
}

impl Table {
    fn subject(&self) -> Result<Subject, Rejection> {
        let subjects = [
            self.token_sha256.as_deref().map(token).transpose()?,
            self.user.as_ref().map(user).transpose()?,
            self.group.as_ref().map(group).transpose()?,
            self.stdio.then_some(Subject::Stdio),
            self.anonymous.then_some(Subject::Anonymous),
        ];
        match Vec::from_iter(subjects.into_iter().flatten())[..] {
            [subject] => Ok(subject),
            _ => Err(Rejection::new(
                "",
                "set exactly one of token_sha256, user, group, stdio and anonymous",
            )),
        }
    }
}

fn token(digest: &str) -> Result<Subject, Rejection> {
    hex::FromHex::from_hex(digest.trim()).map(Subject::Token).map_err(|_| {
        let message = "this must be 64 hexadecimal digits; `bulkhead token` makes them";
        Rejection::new("token_sha256", message)
    })
}

fn user(account: &Account) -> Result<Subject, Rejection> {
    Ok(Subject::User(match account {
        Account::Id(uid) => *uid,
        Account::Name(name) => name
            .trim()
            .parse()
            .or_else(|_| find_user("user", name).map(|user| user.uid.as_raw()))?,
    }))
}

fn group(account: &Account) -> Result<Subject, Rejection> {
    let gid = match account {
        Account::Id(gid) => Gid::from_raw(*gid),
        Account::Name(name) => match name.trim().parse() {
            Ok(gid) => Gid::from_raw(gid),
            Err(_) => found("group", name, Group::from_name(name.trim()))?.gid,
        },
    };
    Ok(Subject::Group(gid.as_raw()))
}

pub fn find_user(key: &str, name: &str) -> Result<User, Rejection> {
    found(key, name, User::from_name(name.trim()))
}

fn found<T>(key: &str, name: &str, lookup: nix::Result<Option<T>>) -> Result<T, Rejection> {
    let lookup =
        lookup.map_err(|cause| Rejection::new(key, format!("cannot look up {name:?}: {cause}")));
    lookup?.ok_or_else(|| {
        Rejection::new(
            key,
            format!("this host has no {key} {name:?}; create it or correct the name"),
        )
    })
}
