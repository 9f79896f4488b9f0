//! Connectors, integration tables, topics, code packages and services: a row of [`table`] each, all
//! validated, previewed, sent and read back in one way.

mod connectors;
mod draft;
mod modbus;
mod packages;
mod preflight;
mod readback;
mod seen;
mod table;

use bulkhead_ipc::{
    Argument, Code, Error, Group, Masking, Object, Preview, Risk, Tool, mask_secrets, object,
};
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};

use self::draft::Draft;
pub use self::preflight::{describe_schema, validate_payloads};
use self::readback::{Effect, Thing};
use self::table::ACTIONS;
use crate::{Job, tables};

pub struct Action {
    name: &'static str,
    about: &'static str,
    group: Group,
    risk: Risk,
    api: &'static str,
    action: &'static str,
    /// Keys of FairCom's `params`.
    required: &'static [&'static str],
    example: &'static str,
    /// `None` for the usual single `payload`.
    arguments: Option<&'static [packages::Flat]>,
    /// Puts the parameters into FairCom's form, and notes what is wrong with them.
    prepare: fn(&mut Draft),
    effect: Effect,
}

pub fn tools() -> impl Iterator<Item = Tool> {
    ACTIONS.iter().map(Action::tool).chain(preflight::tools())
}

impl Action {
    pub fn that_reads<'de, D: Deserializer<'de>>(name: D) -> Result<&'static Self, D::Error> {
        Self::named(name, |action| action.risk == Risk::Read)
    }

    pub fn that_writes<'de, D: Deserializer<'de>>(name: D) -> Result<&'static Self, D::Error> {
        Self::named(name, |action| action.risk > Risk::Read)
    }

    fn named<'de, D: Deserializer<'de>>(
        name: D,
        is_wanted: fn(&Self) -> bool,
    ) -> Result<&'static Self, D::Error> {
        let name = String::deserialize(name)?;
        let found = ACTIONS.iter().find(|action| action.name == name && is_wanted(action));
        found.ok_or_else(|| serde::de::Error::custom("no such action"))
    }

    fn is_about_connectors(&self) -> bool {
        ["Input", "Output"].iter().any(|thing| self.action.contains(thing))
    }

    fn tool(&self) -> Tool {
        let mut tool = Tool::new(self.name, self.group, self.risk, self.about);
        tool.unlisted_names.extend(self.is_about_connectors().then(|| self.action.to_owned()));
        let path = |keys: &[&str]| Vec::from_iter(keys.iter().map(|key| (*key).to_owned()));
        tool.masking = Masking {
            secret: vec![path(&["payload", "settings", "opcServerPassword"])],
            opaque: vec![path(&["payload"]), path(&["metadata"])],
        };
        if let Some(arguments) = self.arguments {
            return packages::declare(tool, arguments, self.required);
        }
        let example: Value = serde_json::from_str(self.example).unwrap_or_default();
        let about = format!("The params of FairCom's {}, such as {example}", self.action);
        let payload = Argument::object("payload", &about).example(example);
        if self.risk == Risk::Read && self.required.is_empty() {
            tool.optional(payload)
        } else {
            tool.required(payload)
        }
    }

    async fn draft(&self, job: Job<'_>, params: Object) -> Result<Draft, Error> {
        let mut draft = Draft::new(params);
        (self.prepare)(&mut draft);
        self.required.iter().for_each(|key| draft.require(key));
        if self.risk > Risk::Read {
            draft.refuse_masked_secrets();
        }
        if let Some(service) = draft.service.clone() {
            connectors::check_service(job, &service, &mut draft).await?;
        }
        Ok(draft)
    }

    async fn draft_of_call(&self, job: Job<'_>) -> Result<Draft, Error> {
        let params = match self.arguments {
            Some(arguments) => packages::params(job, arguments),
            None => job
                .call
                .arguments
                .get("payload")
                .and_then(Value::as_object)
                .cloned()
                .unwrap_or_default(),
        };
        self.draft(job, params).await
    }

    pub async fn read(&self, job: Job<'_>) -> Result<Object, Error> {
        let mut draft = self.draft_of_call(job).await?;
        draft.refusal(self.example).map_or(Ok(()), Err)?;
        let bounds = job.source.bounds;
        let mut most = usize::MAX;
        // A listing stops at 20 items, and does not say so, unless it is told otherwise.
        if self.action.starts_with("list") && self.action != "listServices" {
            let asked = draft
                .params
                .get("maxRecords")
                .and_then(Value::as_u64)
                .map_or(usize::MAX, |asked| asked as usize);
            most = asked.min(bounds.max_rows).min(tables::MAX_RECORDS - 1);
            draft.params.insert("maxRecords".to_owned(), json!(most + 1));
        }
        let mut envelope = job.read(self.api, self.action, &draft.params).await?;
        if self.action == "describeInputs" {
            connectors::add_state(job, &mut envelope).await;
        }
        tables::capped(envelope, most, bounds, "Ask for fewer by name, or go on with skipRecords.")
    }

    pub async fn preview(&self, job: Job<'_>) -> Result<Preview, Error> {
        let mut draft = self.draft_of_call(job).await?;
        let mut failure = draft.refusal(self.example);
        let (mut action, mut before) = (self.action, Vec::new());
        if failure.is_none() {
            match self.effect.look_before(job, &draft.params).await {
                Ok(found) => {
                    (action, before) = (self.settle_action(&mut draft, &found), found);
                    failure = draft.refusal(self.example);
                }
                Err(error) if matches!(error.code, Code::NotFound | Code::Conflict) => {
                    failure = Some(error)
                }
                Err(error) => return Err(error),
            }
        }
        let mut report = object! {
            "status": if failure.is_none() { "valid" } else { "invalid" },
            "tool_name": self.name,
            "action": action,
            "execution_status": "not_executed",
            "preview": format!("{}.{action} would be sent. The request was checked, and not \
                executed.", self.api),
            "payload": job.call.arguments.get("payload"),
            "forwarded_payload": draft.params,
            "schema_outcome": draft.outcome(),
            "preview_details": { "current": before },
            "validation_errors": draft.problems,
            "warnings": draft.warnings,
            "hint": "To apply it, send the same call with confirm_write and without dry_run.",
        };
        report.values_mut().for_each(mask_secrets);
        report.extend(draft.danger.map(|why| ("dangerous_because".to_owned(), json!(why))));
        let risk = if draft.danger.is_some() { Risk::Dangerous } else { self.risk };
        Ok(Preview { failure, ..Preview::validated(risk, report) })
    }

    pub async fn commit(&self, job: Job<'_>, max_risk: Risk) -> Result<Object, Error> {
        let mut draft = self.draft_of_call(job).await?;
        draft.refusal(self.example).map_or(Ok(()), Err)?;
        draft.danger.map_or(Ok(()), |why| Risk::Dangerous.check(max_risk, why))?;
        let before = self.effect.look_before(job, &draft.params).await?;
        let action = self.settle_action(&mut draft, &before);
        draft.refusal(self.example).map_or(Ok(()), Err)?;
        let mut result = job.source.api.write(self.api, action, &draft.params, job.stop).await?;
        let verification = self.effect.read_back(job, &draft.params).await?;
        result
            .extend(object! { "mutation_verification": verification, "warnings": draft.warnings });
        Ok(result)
    }

    /// Registering code is one of two actions, by whether the package exists. It may add problems.
    fn settle_action(&self, draft: &mut Draft, before: &[Value]) -> &'static str {
        match self.effect {
            Effect::Sets(Thing::CodePackage) => packages::create_or_alter(draft, before.first()),
            _ => self.action,
        }
    }
}
