//! `allow_statements` and `deny_statements`.

use std::fmt;

use bulkhead_ipc::Error;
use serde::de::IntoDeserializer;
use serde::de::value::{Error as NameError, StrDeserializer};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Select,
    Insert,
    Update,
    Delete,
    Create,
    Alter,
    Drop,
    Truncate,
    Grant,
    Revoke,
    Call,
}

impl Kind {
    const DML: [Self; 3] = [Self::Insert, Self::Update, Self::Delete];
    const DDL: [Self; 6] =
        [Self::Create, Self::Alter, Self::Drop, Self::Truncate, Self::Grant, Self::Revoke];

    /// From a statement's first word, in any letter case.
    pub fn named(word: &str) -> Result<Self, NameError> {
        let word = word.trim().to_lowercase();
        let word: StrDeserializer<'_, NameError> = word.as_str().into_deserializer();
        Self::deserialize(word)
    }

    pub fn is_ddl(self) -> bool {
        Self::DDL.contains(&self)
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&format!("{self:?}").to_uppercase())
    }
}

/// Kinds by name, where `dml` and `ddl` stand for several.
#[derive(Clone, Default, Deserialize)]
#[serde(try_from = "Vec<String>")]
pub struct KindList(Vec<Kind>);

impl TryFrom<Vec<String>> for KindList {
    type Error = NameError;

    fn try_from(names: Vec<String>) -> Result<Self, NameError> {
        let mut kinds = Vec::new();
        for name in names {
            match name.trim().to_lowercase().as_str() {
                "dml" => kinds.extend(Kind::DML),
                "ddl" => kinds.extend(Kind::DDL),
                name => kinds.push(Kind::named(name)?),
            }
        }
        Ok(Self(kinds))
    }
}

#[derive(Clone, Default)]
pub struct StatementLists {
    pub allow: Option<KindList>,
    pub deny: KindList,
}

impl StatementLists {
    pub fn check(&self, kind: Kind) -> Result<(), Error> {
        let setting = if self.deny.0.contains(&kind) {
            "deny_statements"
        } else if self.allow.as_ref().is_some_and(|allowed| !allowed.0.contains(&kind)) {
            "allow_statements"
        } else {
            return Ok(());
        };
        Err(Error::denied(
            format!("this source's {setting} rules out {kind} statements"),
            "Do the work another way, or ask the administrator.",
        ))
    }
}
