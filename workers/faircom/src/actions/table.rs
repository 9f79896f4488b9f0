//! The tools that are one FairCom action each.

use bulkhead_ipc::Group::{Admin, Connector, Metadata, Write};
use bulkhead_ipc::Risk;

use super::readback::Thing::{CodePackage, Input, Output, Table, Topic};
use super::{Action, Draft, Effect, connectors, packages};

const fn read(
    name: &'static str,
    api: &'static str,
    action: &'static str,
    about: &'static str,
) -> Action {
    Action {
        name,
        api,
        action,
        about,
        group: Metadata,
        risk: Risk::Read,
        required: &[],
        example: "{}",
        arguments: None,
        prepare: |_| {},
        effect: Effect::Unchecked,
    }
}

const fn write(
    name: &'static str,
    api: &'static str,
    action: &'static str,
    about: &'static str,
) -> Action {
    Action { group: Connector, risk: Risk::Write, ..read(name, api, action, about) }
}

pub const ACTIONS: &[Action] = &[
    Action {
        prepare: connectors::list_inputs,
        ..read("list_inputs", "hub", "listInputs", "List the names of the input connectors.")
    },
    Action {
        required: &["inputNames"],
        example: r#"{"inputNames":["tank1"]}"#,
        prepare: connectors::list_inputs,
        ..read(
            "describe_inputs",
            "hub",
            "describeInputs",
            "Show input connectors with their settings and state.",
        )
    },
    Action {
        example: connectors::INPUT_EXAMPLE,
        prepare: connectors::new_input,
        effect: Effect::Creates(Input),
        ..write(
            "create_input",
            "hub",
            "createInput",
            "Create an input connector, and its table if that is missing. \
             describe_connector_schema has the Modbus form.",
        )
    },
    Action {
        example: connectors::INPUT_EXAMPLE,
        prepare: connectors::input,
        effect: Effect::Alters(Input),
        ..write("alter_input", "hub", "alterInput", "Change an input connector.")
    },
    Action {
        required: &["inputName"],
        example: r#"{"inputName":"tank1"}"#,
        prepare: connectors::delete_input,
        effect: Effect::Deletes(Input),
        ..write(
            "delete_input",
            "hub",
            "deleteInput",
            "Delete an input connector. Its data is kept.",
        )
    },
    read("list_outputs", "hub", "listOutputs", "List the names of the output connectors."),
    Action {
        example: r#"{"outputNames":["valve1"]}"#,
        ..read(
            "describe_outputs",
            "hub",
            "describeOutputs",
            "Show output connectors with their settings.",
        )
    },
    Action {
        example: connectors::OUTPUT_EXAMPLE,
        prepare: connectors::output,
        effect: Effect::Creates(Output),
        ..write(
            "create_output",
            "hub",
            "createOutput",
            "Create an output connector. For MQTT use configure_topic instead.",
        )
    },
    Action {
        example: connectors::OUTPUT_EXAMPLE,
        prepare: connectors::output,
        effect: Effect::Alters(Output),
        ..write("alter_output", "hub", "alterOutput", "Change an output connector.")
    },
    Action {
        required: &["outputName"],
        example: r#"{"outputName":"valve1"}"#,
        prepare: connectors::delete_output,
        effect: Effect::Deletes(Output),
        ..write("delete_output", "hub", "deleteOutput", "Delete an output connector.")
    },
    read("list_integration_tables", "hub", "listIntegrationTables", "List the integration tables."),
    Action {
        required: &["tables"],
        example: r#"{"tables":[{"databaseName":"faircom","ownerName":"admin","tableName":"tank"}]}"#,
        ..read(
            "describe_integration_tables",
            "hub",
            "describeIntegrationTables",
            "Show integration tables with their fields and transform steps.",
        )
    },
    Action {
        required: &["tableName"],
        example: r#"{"tableName":"tank","fields":[{"name":"celsius","type":"double"}]}"#,
        prepare: transform_steps,
        effect: Effect::Creates(Table),
        ..write(
            "create_integration_table",
            "hub",
            "createIntegrationTable",
            "Create an integration table. Declare now every field that its transforms will write.",
        )
    },
    Action {
        required: &["tableName"],
        example: r#"{"tableName":"tank","retentionPeriod":4,"rebuildTable":true}"#,
        prepare: alter_table,
        effect: Effect::Alters(Table),
        ..write(
            "alter_integration_table",
            "hub",
            "alterIntegrationTable",
            "Change an integration table's fields, transform steps or retention.",
        )
    },
    Action {
        risk: Risk::Dangerous,
        required: &["tableNames"],
        example: r#"{"tableNames":["tank"]}"#,
        prepare: |draft| draft.danger = Some("it destroys the tables' data"),
        effect: Effect::Deletes(Table),
        ..write(
            "delete_integration_tables",
            "hub",
            "deleteIntegrationTables",
            "Delete integration tables and all their data.",
        )
    },
    Action {
        required: &["tableName", "testTransformScope"],
        example: r#"{"tableName":"tank","testTransformScope":"lastRecord"}"#,
        prepare: |draft| {
            draft.one_of(
                "testTransformScope",
                &["allRecords", "stop", "firstRecord", "lastRecord", "specificRecords"],
            )
        },
        ..write(
            "test_integration_table_transform_steps",
            "hub",
            "testIntegrationTableTransformSteps",
            "Try transform steps. allRecords copies every row to a test table, and stop \
             deletes that.",
        )
    },
    read("list_topics", "mq", "listTopics", "List the MQTT topics."),
    Action {
        example: r#"{"topics":["plant/tank"]}"#,
        ..read("describe_topics", "mq", "describeTopics", "Show MQTT topics with their tables.")
    },
    Action {
        required: &["topic", "databaseName", "tableName"],
        example: r#"{"topic":"plant/tank","databaseName":"faircom","tableName":"tank"}"#,
        effect: Effect::Sets(Topic),
        ..write(
            "configure_topic",
            "mq",
            "configureTopic",
            "Bind an MQTT topic to an integration table. Another tableName can rename the \
             topic's table.",
        )
    },
    Action {
        required: &["topic"],
        example: r#"{"topic":"plant/tank"}"#,
        prepare: Draft::preserve_data,
        effect: Effect::Deletes(Topic),
        ..write("delete_topic", "mq", "deleteTopic", "Delete an MQTT topic. Its table is kept.")
    },
    Action {
        arguments: Some(packages::LIST),
        ..read("list_code_packages", "admin", "listCodePackages", "List the code packages.")
    },
    Action {
        arguments: Some(packages::DESCRIBE),
        required: &["codeNames"],
        ..read(
            "describe_code_packages",
            "admin",
            "describeCodePackages",
            "Show code packages with their source.",
        )
    },
    Action {
        group: Write,
        arguments: Some(packages::REGISTER),
        required: &["codeName", "code"],
        prepare: packages::register,
        effect: Effect::Sets(CodePackage),
        ..write(
            "register_code_package",
            "admin",
            "alterCodePackage",
            "Create a JavaScript code package, or change the given parts of one.",
        )
    },
    Action {
        group: Write,
        arguments: Some(packages::CLONE),
        required: &["codeName", "newCodeName"],
        effect: Effect::Creates(CodePackage),
        ..write(
            "clone_code_package",
            "admin",
            "cloneCodePackage",
            "Copy a code package under a new name.",
        )
    },
    Action {
        group: Write,
        arguments: Some(packages::REVERT),
        required: &["codeName", "codeVersion"],
        effect: Effect::Alters(CodePackage),
        ..write(
            "revert_code_package",
            "admin",
            "revertCodePackage",
            "Make an earlier version of a code package the current one. It runs at once.",
        )
    },
    Action {
        group: Admin,
        ..read(
            "list_services",
            "admin",
            "listServices",
            "List FairCom's listeners and connector services.",
        )
    },
    Action {
        group: Admin,
        required: &["serviceName", "command"],
        example: r#"{"serviceName":"modbus","command":"restart"}"#,
        prepare: manage_service,
        ..write(
            "manage_service",
            "admin",
            "manageService",
            "Pause, resume, restart, shut down or start a FairCom service.",
        )
    },
];

fn transform_steps(draft: &mut Draft) {
    let steps = draft.params.get("transformSteps").and_then(|steps| steps.as_array());
    let scripts =
        steps.into_iter().flatten().filter(|step| step["transformStepMethod"] == "javascript");
    let keys = ["transformStepService", "databaseName", "ownerName"];
    let missing = Vec::from_iter(
        keys.into_iter().filter(|key| scripts.clone().any(|step| step[key].is_null())),
    );
    if !missing.is_empty() {
        draft.warnings.push(format!(
            "FairCom may refuse a javascript step without {}.",
            missing.join(" and ")
        ));
    }
}

fn alter_table(draft: &mut Draft) {
    transform_steps(draft);
    if draft
        .params
        .get("deleteFields")
        .is_some_and(|fields| fields.as_array().is_none_or(|fields| !fields.is_empty()))
    {
        draft.danger = Some("it destroys the fields' data");
    }
}

fn manage_service(draft: &mut Draft) {
    draft.one_of("command", &["pause", "resume", "restart", "shutdown", "startup"]);
    for key in Vec::from_iter(
        draft
            .params
            .keys()
            .filter(|key| !["serviceName", "command"].contains(&key.as_str()))
            .cloned(),
    ) {
        draft.problem(&key, "unknown_field", "only serviceName and command are accepted");
    }
}
