//! Who a caller is and what it may use. These are the only such decisions, and they do no I/O.

use bulkhead_ipc::Group;
use bulkhead_sandbox::Peer;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use wildmatch::WildMatch;

const ANONYMOUS: &str = "anonymous";

pub type TokenDigest = [u8; 32];

pub fn digest_of(token: &str) -> TokenDigest {
    Sha256::digest(token).into()
}

/// What a transport knows about the sender of a request.
#[derive(Clone)]
pub enum Credential {
    Token(TokenDigest),
    Peer(Peer),
    Stdio,
    Anonymous,
}

/// Whom a `[callers.*]` table is about.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Subject {
    Token(TokenDigest),
    User(u32),
    Group(u32),
    Stdio,
    Anonymous,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Rule {
    pub name: String,
    pub subject: Subject,
    pub role: Role,
    pub approver: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Role {
    pub name: String,
    pub groups: Vec<Group>,
    pub sources: Filter,
    pub tools: Filter,
}

/// Patterns with `*` and `?`. A denial wins, and with no `allow` all else is allowed.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Filter {
    pub allow: Option<Vec<String>>,
    pub deny: Vec<String>,
}

impl Filter {
    pub fn new(allow: Option<Vec<String>>, deny: Vec<String>) -> Self {
        Self { allow, deny }
    }

    pub fn matches(pattern: &str, name: &str) -> bool {
        WildMatch::new_case_insensitive(pattern.trim()).matches(name)
    }

    /// The error completes "the role …".
    fn judge(&self, what: &str, name: &str) -> Result<(), String> {
        if let Some(pattern) = self.deny.iter().find(|pattern| Self::matches(pattern, name)) {
            return Err(format!("has {pattern:?} in deny_{what}"));
        }
        match &self.allow {
            Some(allow) if !allow.iter().any(|pattern| Self::matches(pattern, name)) => {
                Err(format!("does not have it in {what}"))
            }
            _ => Ok(()),
        }
    }
}

impl Role {
    pub const PRESETS: [&str; 5] = ["read_only", "analyst", "operator", "admin", "default"];

    pub fn preset(name: &str) -> Option<Self> {
        use Group::*;
        let groups = match name {
            "read_only" | "analyst" => vec![Metadata, Query, Diagnostics],
            "operator" => vec![Metadata, Query, Diagnostics, Write, Connector],
            "admin" | "default" => vec![Metadata, Query, Diagnostics, Write, Connector, Admin],
            _ => return None,
        };
        Some(Self {
            name: name.to_owned(),
            groups,
            sources: Filter::default(),
            tools: Filter::default(),
        })
    }

    fn judge(&self, group: Group, source: Option<&str>, tool: &str) -> Result<(), String> {
        source.map_or(Ok(()), |source| self.sources.judge("sources", source))?;
        if !self.groups.contains(&group) {
            return Err(format!("does not have the group {group:?}").to_lowercase());
        }
        self.tools.judge("tools", tool)
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Policy {
    pub rules: Vec<Rule>,
}

impl Policy {
    pub fn identify(&self, credential: &Credential) -> Option<Caller<'_>> {
        let about = |subject| self.rules.iter().filter(move |rule| rule.subject == subject);
        let rules: Vec<&Rule> = match credential {
            // Digests are compared, so the time taken says nothing about a token.
            Credential::Token(digest) => about(Subject::Token(*digest)).collect(),
            Credential::Stdio => about(Subject::Stdio).collect(),
            Credential::Anonymous => about(Subject::Anonymous).collect(),
            Credential::Peer(peer) => match about(Subject::User(peer.uid)).next() {
                Some(rule) => vec![rule],
                None => peer.groups.iter().flat_map(|gid| about(Subject::Group(*gid))).collect(),
            },
        };
        // An approval should be recorded under the table that allowed it.
        let name = &rules.iter().find(|rule| rule.approver).or(rules.first())?.name;
        let identity = match credential {
            Credential::Peer(peer) => format!("uid:{}", peer.uid),
            Credential::Stdio => format!("uid:{}", nix::unistd::geteuid()),
            Credential::Token(_) => format!("token:{name}"),
            Credential::Anonymous => ANONYMOUS.to_owned(),
        };
        Some(Caller { name, identity, rules })
    }

    /// A caller as its table alone describes it.
    pub fn named(&self, name: &str) -> Option<Caller<'_>> {
        let rule = self.rules.iter().find(|rule| rule.name == name)?;
        Some(Caller { name: &rule.name, identity: String::new(), rules: vec![rule] })
    }
}

pub struct Caller<'a> {
    /// The name of its table in the configuration.
    pub name: &'a str,
    /// Tells apart the members of a group.
    pub identity: String,
    /// Several if it is in several groups. It may do only what they all allow.
    rules: Vec<&'a Rule>,
}

impl Caller<'_> {
    /// The error says why not.
    pub fn may_use(&self, group: Group, source: Option<&str>, tool: &str) -> Result<(), String> {
        self.rules.iter().try_for_each(|Rule { role, .. }| {
            role.judge(group, source, tool).map_err(|why| format!("the role {} {why}", role.name))
        })
    }

    pub fn sees_source(&self, source: &str) -> bool {
        self.rules.iter().all(|rule| rule.role.sources.judge("sources", source).is_ok())
    }

    pub fn is_approver(&self) -> bool {
        self.rules.iter().any(|rule| rule.approver)
    }

    pub fn approves_for(&self, source: &str) -> bool {
        self.is_approver() && self.sees_source(source)
    }

    /// Whether a call recorded under `identity` was this caller's. Anonymous ones cannot be told apart.
    pub fn is(&self, identity: &str) -> bool {
        self.identity == identity && identity != ANONYMOUS
    }

    pub fn groups(&self) -> Vec<Group> {
        let mut groups = self.rules[0].role.groups.clone();
        groups.retain(|group| self.rules.iter().all(|rule| rule.role.groups.contains(group)));
        groups
    }

    pub fn roles(&self) -> Vec<&str> {
        self.rules.iter().map(|rule| rule.role.name.as_str()).collect()
    }
}
