//! The Modbus profile: flat or nested settings, over TCP or a serial line.

use bulkhead_ipc::{Object, suggest};
use serde_json::{Value, json};

use super::Draft;

const ACCESS: &[&str] = &["holdingregister", "inputregister", "coil", "discreteinput"];
const DATA_TYPES: &[&str] = &[
    "int16SignedAB",
    "int16UnsignedAB",
    "int32SignedABCD",
    "int32UnsignedABCD",
    "float32ABCD",
    "bitBoolean",
];
const ITEM_NAMES: &[&str] = &["propertyName", "propertyPath", "tagName", "tagId"];
const ITEM_KEYS: &[&str] = &[
    "modbusDataAccess",
    "modbusDataAddress",
    "modbusDataType",
    "modbusRegisterType",
    "modbusDataLen",
    "modbusUnitId",
    "modbusConvertToFloat",
    "modbusDivisor",
    "modbusDecimalDigits",
    "scale",
    "bitStartPosition",
];
const MOVED_TO_SETTINGS: &[&str] = &[
    "propertyMapList",
    "modbusProtocol",
    "modbusServer",
    "modbusServerPort",
    "modbusDataAddressType",
    "modbusSerialPort",
    "modbusBaudRate",
    "modbusDataBits",
    "modbusParity",
    "modbusStopBits",
    "modbusTimeoutMs",
    "modbusRetryCount",
    "modbusByteOrder",
    "modbusWordOrder",
];
const COPIED_TO_SETTINGS: &[&str] = &[
    "transformName",
    "disableTransformSteps",
    "dataCollectionIntervalMilliseconds",
    "enabled",
    "description",
];
const OTHER_INPUT_KEYS: &[&str] = &[
    "inputName",
    "serviceName",
    "tableName",
    "databaseName",
    "ownerName",
    "settings",
    "unitId",
    "dataPersistenceStrategy",
    "retentionPolicy",
    "retentionPeriod",
    "retentionUnit",
    "metadata",
];

pub fn input(draft: &mut Draft) {
    let mut settings = nested(draft);
    draft.require("tableName");
    let known = || [OTHER_INPUT_KEYS, COPIED_TO_SETTINGS].concat();
    let unknown = draft.params.keys().filter(|key| !known().contains(&key.as_str()));
    let warnings = unknown.map(|key| {
        format!(
            "{key} is not a known key. {}",
            suggest::hint(key, [&known()[..], MOVED_TO_SETTINGS].concat(), "It is sent as it is.")
        )
    });
    draft.warnings.extend(Vec::from_iter(warnings));

    check_line(draft, &settings);
    let unit = draft.params.get("unitId").cloned();
    match settings
        .get_mut("propertyMapList")
        .and_then(Value::as_array_mut)
        .filter(|items| !items.is_empty())
    {
        Some(items) => items.iter_mut().enumerate().for_each(|(at, item)| {
            map_item(draft, &format!("propertyMapList.{at}"), item, unit.as_ref())
        }),
        None => {
            _ = draft.problem(
                "propertyMapList",
                "required",
                "it must be a list of at least one register",
            )
        }
    }
    draft.params.insert("settings".to_owned(), settings.into());
}

pub fn output(draft: &mut Draft) {
    let settings = nested(draft);
    ["tableName", "sourceFields"].iter().for_each(|key| draft.require(key));
    check_line(draft, &settings);
    draft.params.insert("settings".to_owned(), settings.into());
}

/// FairCom's own default is not documented, and a wrong one reads the neighbouring register.
pub fn default_address_type(params: &mut Object) {
    if let Some(settings) = params.get_mut("settings").and_then(Value::as_object_mut) {
        settings.entry("modbusDataAddressType").or_insert(json!("zeroBased"));
    }
}

/// Takes the settings out of the parameters, with the flat keys among them. A flat value wins.
fn nested(draft: &mut Draft) -> Object {
    draft.profile = Some("modbus");
    let mut settings = match draft.params.shift_remove("settings") {
        Some(Value::Object(settings)) => settings,
        Some(Value::Null) | None => Object::new(),
        Some(_) => {
            draft.problem("settings", "invalid_type", "it must be an object");
            Object::new()
        }
    };
    settings
        .extend(MOVED_TO_SETTINGS.iter().filter_map(|key| draft.params.shift_remove_entry(*key)));
    settings.extend(
        COPIED_TO_SETTINGS
            .iter()
            .filter_map(|key| Some(((*key).to_owned(), draft.params.get(*key)?.clone()))),
    );
    settings
}

fn check_line(draft: &mut Draft, settings: &Object) {
    let text =
        |key| settings.get(key).and_then(Value::as_str).filter(|text| !text.trim().is_empty());
    match text("modbusProtocol").map(str::to_uppercase).as_deref() {
        None => _ = draft.problem("modbusProtocol", "required", "it is required: TCP or RTU"),
        Some("RTU" | "ASCII") if text("modbusSerialPort").is_none() => {
            _ = draft.problem("modbusSerialPort", "required", "a serial line needs its port")
        }
        Some("RTU" | "ASCII") => {}
        Some("TCP") => {
            match text("modbusServer") {
                None => {
                    _ = draft.problem("modbusServer", "required", "TCP needs the device's address")
                }
                Some(host) if host.contains("://") || host.matches(':').count() == 1 => {
                    let bare =
                        host.rsplit("://").next().and_then(|host| host.split([':', '/']).next());
                    draft.problem(
                        "modbusServer",
                        "invalid_format",
                        "give the host alone, with no scheme or port",
                    )["corrected_snippet"] = json!({ "modbusServer": bare });
                }
                Some(_) => {}
            }
            if !settings
                .get("modbusServerPort")
                .and_then(Value::as_u64)
                .is_some_and(|port| (1..=65_535).contains(&port))
            {
                draft.problem(
                    "modbusServerPort",
                    "invalid_type",
                    "TCP needs a port, as a number from 1 to 65535",
                );
            }
        }
        Some(other) => draft.check_among("modbusProtocol", &json!(other), &["TCP", "RTU", "ASCII"]),
    }
}

fn map_item(draft: &mut Draft, path: &str, value: &mut Value, unit: Option<&Value>) {
    let Some(item) = value.as_object_mut() else {
        draft.problem(path, "invalid_type", "it must be an object");
        return;
    };
    let at = |key: &str| format!("{path}.{key}");
    let known = [ITEM_NAMES, ITEM_KEYS].concat();
    for key in item.keys().filter(|key| !known.contains(&key.as_str())) {
        draft.problem(&at(key), "unknown_field", "a register has no such key")["nearest_match"] =
            json!(suggest::nearest(key, known.clone()).first());
    }
    if !ITEM_NAMES.iter().any(|key| item.contains_key(*key)) {
        draft.problem(
            &at("propertyPath"),
            "required",
            "give propertyPath, propertyName, tagName or tagId",
        );
    }
    let get = |key: &str| item.get(key).cloned().unwrap_or_default();
    draft.check_among(&at("modbusDataAccess"), &get("modbusDataAccess"), ACCESS);
    if !get("modbusDataAddress").is_u64() {
        draft.problem(
            &at("modbusDataAddress"),
            "invalid_type",
            "it is required, as a whole number",
        );
    }
    let data_type = item.get("modbusDataType").or(item.get("modbusRegisterType")).cloned();
    if let Some(data_type) = &data_type {
        if item.get("modbusRegisterType").is_some_and(|other| other != data_type) {
            draft.problem(
                &at("modbusRegisterType"),
                "invalid_arguments",
                "it differs from modbusDataType",
            );
        }
        draft.check_among(&at("modbusDataType"), data_type, DATA_TYPES);
        let is_single_bit =
            matches!(get("modbusDataAccess").as_str(), Some("coil" | "discreteinput"));
        if data_type == "bitBoolean" && is_single_bit && !item.contains_key("bitStartPosition") {
            draft.problem(&at("bitStartPosition"), "required", "bitBoolean needs it");
        }
    }
    let divisor = get("scale")
        .as_f64()
        .map(f64::recip)
        .filter(|divisor| *divisor > 1.0 && (divisor - divisor.round()).abs() < 1e-9);
    if divisor.is_none()
        && get("scale").as_f64().is_some_and(|scale| scale != 1.0)
        && !item.contains_key("modbusDivisor")
    {
        draft.warnings.push(format!(
            "{} is not 1 over a whole number, so FairCom will not apply it.",
            at("scale")
        ));
    }
    let divisor =
        item.get("modbusDivisor").cloned().or(divisor.map(|divisor| json!(divisor.round() as u64)));
    let divides = divisor.as_ref().and_then(Value::as_f64) > Some(1.0);
    for (key, implied) in [
        ("propertyPath", item.get("propertyName").cloned()),
        ("modbusDataType", data_type.clone()),
        ("modbusRegisterType", data_type),
        ("modbusUnitId", unit.cloned()),
        ("modbusDivisor", divisor),
        ("modbusConvertToFloat", divides.then(|| json!("divideByInteger"))),
    ] {
        if let Some(implied) = implied {
            item.entry(key).or_insert(implied);
        }
    }
}

pub fn schema(is_input: bool) -> Value {
    let item = json!({
        "required": ["modbusDataAccess", "modbusDataAddress"],
        "one_of": ITEM_NAMES,
        "allowed": ITEM_KEYS,
        "enums": { "modbusDataAccess": ACCESS, "modbusDataType": DATA_TYPES },
    });
    let own =
        if is_input { ["inputName", "propertyMapList"] } else { ["outputName", "sourceFields"] };
    json!({
        "required": [own[0], "serviceName", "tableName", "modbusProtocol", own[1]],
        "required_by_protocol": {
            "TCP": ["modbusServer", "modbusServerPort"],
            "RTU": ["modbusSerialPort"],
        },
        "flat_or_in_settings": MOVED_TO_SETTINGS,
        "propertyMapList_item": item,
    })
}
