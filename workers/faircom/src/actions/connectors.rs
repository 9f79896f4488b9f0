//! Input and output connectors, whatever their service.

use bulkhead_ipc::{Code, Error, Object};
use serde_json::{Value, json};

use super::{Draft, modbus};
use crate::Job;

pub const INPUT_EXAMPLE: &str = r#"{
    "inputName": "tank1",
    "serviceName": "modbus",
    "tableName": "tank",
    "modbusProtocol": "TCP",
    "modbusServer": "192.0.2.7",
    "modbusServerPort": 502,
    "propertyMapList": [
        {
            "propertyPath": "temperature",
            "modbusDataAccess": "holdingregister",
            "modbusDataAddress": 1199,
            "modbusDataType": "int16SignedAB"
        }
    ]
}"#;
pub const OUTPUT_EXAMPLE: &str = r#"{
    "outputName": "valve1",
    "serviceName": "modbus",
    "tableName": "tank",
    "sourceFields": [
        "source_payload"
    ],
    "modbusProtocol": "TCP",
    "modbusServer": "192.0.2.7",
    "modbusServerPort": 502
}"#;

pub fn list_inputs(draft: &mut Draft) {
    draft.rename("connectorNameLike", "inputNameLike");
    draft.rename("connectorNames", "inputNames");
    if let Some(name) = draft.params.shift_remove("inputName") {
        draft.params.entry("inputNames").or_insert(json!([name]));
    }
}

pub fn input(draft: &mut Draft) {
    if connector(draft, "inputName") {
        modbus::input(draft);
    }
}

pub fn new_input(draft: &mut Draft) {
    input(draft);
    if draft.profile.is_some() {
        modbus::default_address_type(&mut draft.params);
    }
}

pub fn output(draft: &mut Draft) {
    if connector(draft, "outputName") {
        modbus::output(draft);
    }
}

pub fn delete_input(draft: &mut Draft) {
    draft.rename("connectorName", "inputName");
    draft.preserve_data();
}

pub fn delete_output(draft: &mut Draft) {
    draft.rename("connectorName", "outputName");
}

/// Returns whether the service is Modbus.
fn connector(draft: &mut Draft, name_key: &str) -> bool {
    draft.rename("connectorName", name_key);
    draft.require(name_key);
    match draft.params.get("serviceName").and_then(Value::as_str).map(str::to_lowercase) {
        Some(service) if service == "mqtt" => {
            draft.problem(
                "serviceName",
                "unregistered_service",
                "MQTT is not a connector; bind a topic to a table with configure_topic",
            );
        }
        service => draft.service = service,
    }
    draft.service.as_deref() == Some("modbus")
}

/// FairCom's connector services. `None` if it does not say, as to an account that is no admin.
async fn services(job: Job<'_>) -> Result<Option<Vec<Value>>, Error> {
    match job.read("admin", "listServices", &Object::new()).await {
        Ok(envelope) => Ok(envelope["result"]["integrationServices"].as_array().cloned()),
        Err(error) if error.code == Code::UpstreamError => Ok(None),
        Err(error) => Err(error),
    }
}

fn service_named<'a>(services: &'a [Value], name: &str) -> Option<&'a Value> {
    services.iter().find(|service| {
        service["serviceName"].as_str().is_some_and(|known| known.eq_ignore_ascii_case(name))
    })
}

pub async fn check_service(job: Job<'_>, name: &str, draft: &mut Draft) -> Result<(), Error> {
    let Some(services) = services(job).await? else {
        draft.warnings.push(format!(
            "FairCom did not list its connector services, so {name} was not checked."
        ));
        return Ok(());
    };
    match service_named(&services, name) {
        Some(service) if service["enabled"] == false => draft
            .warnings
            .push(format!("The service {name} is disabled. Start it with manage_service.")),
        Some(_) => {}
        None => {
            let problem = draft.problem(
                "serviceName",
                "unregistered_service",
                &format!("FairCom has no connector service {name}"),
            );
            problem["registered_services"] =
                services.iter().map(|service| service["serviceName"].clone()).collect();
        }
    }
    Ok(())
}

/// Lifts `enabled` and `description` out of each input's settings, and adds its service's state.
pub async fn add_state(job: Job<'_>, envelope: &mut Object) {
    let services = services(job).await.ok().flatten().unwrap_or_default();
    let inputs = envelope["result"].get_mut("data").and_then(Value::as_array_mut);
    for input in inputs.into_iter().flatten().filter_map(Value::as_object_mut) {
        for key in ["enabled", "description"] {
            if let Some(value) =
                input.get("settings").and_then(|settings| settings.get(key)).cloned()
            {
                input.entry(key).or_insert(value);
            }
        }
        if let Some(service) = input
            .get("serviceName")
            .and_then(Value::as_str)
            .and_then(|name| service_named(&services, name))
        {
            input.insert("runtime_service_state".to_owned(), service.clone());
        }
    }
}
