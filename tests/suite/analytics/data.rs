//! MCP DataBridge's figures on its Titanic database, and Chinook with no configuration.

use serde_json::{Value, json};

use super::results;
use crate::support::*;

fn databridge(site: &Site) -> Session {
    Session::spawn(
        site.command(&["serve"])
            .env("DATABRIDGE_DB_PATH", test_data("titanic.db"))
            .env("DATABRIDGE_PORT", "1"),
    )
    .initialized()
}

#[test]
#[ignore = "needs public data: make test-data"]
fn the_titanic_example_has_databridges_names() {
    let site = Site::new();
    let agent = &mut databridge(&site);
    let mut listed = |method: &str, list: &str, key: &str| {
        let all = agent.ask(method, json!({}))["result"][list].clone();
        Vec::from_iter(all.as_array().unwrap().iter().map(|item| item[key].as_str().unwrap()))
            .join(" ")
    };
    assert_has(
        listed("tools/list", "tools", "name"),
        "list_tables run_sql aggregate_stats describe_column get_passenger get_survival_analysis \
         query_passengers capabilities_summary",
    );
    assert_eq!(
        listed("resources/list", "resources", "uri"),
        "databridge://info databridge://sample"
    );
    assert_eq!(
        listed("resources/templates/list", "resourceTemplates", "uriTemplate"),
        "databridge://stats/{column}"
    );
    assert_eq!(
        listed("prompts/list", "prompts", "name"),
        "explore_dataset data_quality_report survival_analysis"
    );
    let mut read = |name: &str| -> Value {
        let read = agent.ask("resources/read", json!({ "uri": format!("databridge://{name}") }));
        serde_json::from_str(read["result"]["contents"][0]["text"].as_str().unwrap()).unwrap()
    };
    assert_eq!(read("info")["relationships"].as_object().unwrap().len(), 7);
    assert_has(
        &read("info")["missing_values"],
        r#""total_rows":891,"missing_age":177,"missing_embarked":2,"missing_deck":688"#,
    );
    assert_eq!(read("sample")[1]["embark_town"], "Cherbourg");
    assert_has(
        read("stats/deck"),
        r#""total":891,"missing":688,"unique_values":7,"truncated":false,"distribution":[{"value":null,"count":688}"#,
    );
    assert_has(
        agent.ask("prompts/get", json!({ "name": "data_quality_report" })),
        r#"zero_fare\":15"#,
    );
    assert_has(agent.ask("prompts/get", json!({ "name": "survival_analysis" })), "embark_town");
}

#[test]
#[ignore = "needs public data: make test-data"]
fn the_titanic_example_has_databridges_figures() {
    let site = Site::new();
    let agent = &mut databridge(&site);
    for (dimension, expected) in [
        ("sex", r#"["female",233,314,74.2],["male",109,577,18.89]"#),
        ("class", r#"["First",136,216,62.96],["Second",87,184,47.28],["Third",119,491,24.24]"#),
        ("embarked", r#"[null,2,2,100.0],["C",93,168,55.36],["Q",30,77,38.96],["S",217,644,33.7]"#),
        ("who", r#"["woman",205,271,75.65],["child",49,83,59.04],["man",88,537,16.39]"#),
        ("alone", "[0,179,354,50.56],[1,163,537,30.35]"),
        (
            "deck",
            r#"["D",25,33,75.76],["E",24,32,75.0],["B",35,47,74.47],["F",8,13,61.54],["C",35,59,59.32],["G",2,4,50.0],["A",7,15,46.67],[null,206,688,29.94]"#,
        ),
        (
            "age_group",
            r#"["Child (0-11)",39,68,57.35],["Teenager (12-17)",22,45,48.89],["Middle Aged (35-54)",81,193,41.97],["Young Adult (18-34)",135,366,36.89],["Senior (55+)",13,42,30.95],["Unknown",52,177,29.38]"#,
        ),
    ] {
        assert_eq!(
            results(agent, "get_survival_analysis", json!({ "dimension": dimension })).to_string(),
            format!("[{expected}]")
        );
    }
    assert_has(
        agent.call("get_survival_analysis", json!({ "dimension": "sex" })),
        r#"{"sex":"male","survived_count":109,"total_count":577,"survival_rate_pct":18.89}"#,
    );
    let is_near =
        |figure: &Value, expected: f64| (figure.as_f64().unwrap() - expected).abs() < 1e-6;
    for (column, expected) in [
        ("age", [714.0, 177.0, 0.42, 80.0, 29.699118, 21205.17, 28.0]),
        ("fare", [891.0, 0.0, 0.0, 512.3292, 32.204208, 28693.9493, 14.4542]),
        ("sibsp", [891.0, 0.0, 0.0, 8.0, 0.523008, 466.0, 0.0]),
        ("parch", [891.0, 0.0, 0.0, 6.0, 0.381594, 340.0, 0.0]),
        ("pclass", [891.0, 0.0, 1.0, 3.0, 2.308642, 2057.0, 3.0]),
        ("survived", [891.0, 0.0, 0.0, 1.0, 0.383838, 342.0, 0.0]),
        ("adult_male", [891.0, 0.0, 0.0, 1.0, 0.602694, 537.0, 1.0]),
        ("alone", [891.0, 0.0, 0.0, 1.0, 0.602694, 537.0, 1.0]),
    ] {
        let summary = agent.call("describe_column", json!({ "column": column }));
        let keys = ["count", "missing", "min", "max", "mean", "sum", "median"];
        assert!(
            keys.iter().zip(expected).all(|(key, figure)| is_near(&summary[key], figure)),
            "{summary}"
        );
    }
    let fares = agent
        .call("aggregate_stats", json!({ "group_by": "class", "metric": "avg", "column": "fare" }));
    assert!(
        [84.154687, 20.662183, 13.67555]
            .iter()
            .enumerate()
            .all(|(n, fare)| is_near(&fares["results"][n]["avg_fare"], *fare))
    );
    let nine = json!({
        "sex": "female",
        "pclass": 1,
        "age_min": 20,
        "age_max": 40,
        "survived": true,
        "embarked": "S",
        "who": "woman",
        "deck": "B",
        "alone": false,
    });
    for (filters, total) in [
        (json!({ "sex": "female", "pclass": 1 }), 94),
        (nine.clone(), 2),
        (json!({ "deck": "missing" }), 688),
        (json!({ "deck": "missing", "pclass": 3 }), 479),
        (json!({ "age_min": 20, "age_max": 30 }), 245),
        (json!({ "survived": true, "age_max": 18 }), 70),
        (json!({ "fare_max": 0 }), 15),
        (json!({ "age": null }), 177),
        (json!({ "age_min": 200 }), 0),
    ] {
        let page =
            agent.call("query_passengers", json!({ "filters": filters, "columns": ["age"] }));
        assert_eq!([&page["total"], &page["count"]], [total, total.min(50)], "{filters}");
    }
    assert_eq!(
        agent.call("query_passengers", json!({ "filters": nine, "columns": ["row_number"] }))["rows"],
        json!([{ "row_number": 541 }, { "row_number": 764 }])
    );
    assert_eq!(
        agent.call("get_passenger", json!({ "row_number": 891 })).to_string(),
        r#"{"row_number":891,"survived":0,"pclass":3,"age":32.0,"sibsp":0,"parch":0,"fare":7.75,"adult_male":1,"alone":1,"sex":"male","embarked":"Q","class":"Third","who":"man","deck":null,"embark_town":"Queenstown","alive":"no"}"#
    );

    assert_has(
        agent.refusal("get_passenger", json!({ "row_number": 892 }), "not_found"),
        "from 1 to 891",
    );
    agent.refusal("query_passengers", json!({ "limit": -1 }), "invalid_arguments");
    agent.refusal(
        "aggregate_stats",
        json!({ "metric": "avg", "column": "sex" }),
        "invalid_arguments",
    );
    assert_eq!(
        agent.call("aggregate_stats", json!({ "group_by": "row_number", "metric": "count" }))["next_offset"],
        200
    );
    assert_eq!(agent.rows("SELECT 1 AS a, 2 AS a"), json!([{ "a": 1, "a:2": 2 }]));
}

#[test]
#[ignore = "needs public data: make test-data"]
fn both_databases_resolve_with_no_configuration() {
    let site = Site::new();
    let serve = |name: &str| {
        Session::spawn(site.command(&["serve", "--sqlite"]).arg(test_data(name))).initialized()
    };
    assert_eq!(serve("titanic.db").call("get_row", json!({ "key": 2 }))["class"], "First");
    let agent = &mut serve("chinook.db");
    agent.refusal("query_rows", json!({}), "invalid_arguments");
    assert_eq!(
        results(
            agent,
            "aggregate_stats",
            json!({ "table": "Track", "group_by": "Genre", "metric": "count", "limit": 2 })
        ),
        json!([["Rock", 1297], ["Latin", 579]])
    );
    assert_eq!(
        results(
            agent,
            "aggregate_stats",
            json!({
                "table": "PlaylistTrack",
                "group_by": "Playlist",
                "metric": "count",
                "limit": 2,
            })
        ),
        json!([["Music (#1)", 3290], ["Music (#8)", 3290]])
    );
    assert_eq!(
        agent.call("get_row", json!({ "table": "employee", "key": 2 }))["ReportsTo"],
        "Andrew Adams"
    );
    assert_eq!(
        agent.call("get_row", json!({ "table": "PlaylistTrack", "key": [1, 2] }))["Track"],
        "Balls to the Wall"
    );
    assert_eq!(
        agent.call("describe_column", json!({ "table": "Track", "column": "Composer" }))["missing"],
        977
    );
}
