//! The state of each process and source, as far as a caller may see it.

use std::sync::Arc;

use futures_util::future::join_all;
use serde_json::{Value, json};

use super::{Current, Front};
use crate::policy::Caller;

pub async fn report(front: &Front, current: &Current, caller: &Caller<'_>) -> Value {
    let sources = current.sources.iter().map(|source| async move {
        let tools = current.catalogue.listed_for(caller);
        let tools = tools.filter(|entry| Arc::ptr_eq(&entry.source, source)).count();
        let problem = source.probe().await.err();
        json!({
            "name": source.settings.name,
            "kind": source.settings.kind,
            "healthy": problem.is_none(),
            "problem": problem.map(|error| error.to_string()),
            "tools": tools,
            "restarts": source.restarts(),
            "process": source.description().map(|description| description.confinement.clone()),
        })
    });
    json!({
        "version": env!("CARGO_PKG_VERSION"),
        "caller": { "name": caller.name, "identity": caller.identity, "roles": caller.roles() },
        "front": front.confinement,
        "sources": join_all(sources).await,
    })
}
