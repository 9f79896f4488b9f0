use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::SMALL;
use crate::support::*;

const LEVELS: [&str; 4] = ["off", "confirm", "preview", "approve"];

fn some_of(random: &mut fastrand::Rng, all: &[&str]) -> Value {
    all.iter().filter(|_| random.bool()).map(|item| json!(item)).collect()
}

fn random_role(random: &mut fastrand::Rng) -> Value {
    let groups = ["metadata", "query", "write", "admin"];
    let tools = ["*_sql*", "off_*", "*list*", "runtime_status", "pre?iew_*"];
    let mut role = json!({});
    for (key, all) in [("groups", &groups[..]), ("sources", &LEVELS), ("tools", &tools)] {
        if random.u8(..3) > 0 {
            role[key] = some_of(random, &[all, all].concat());
        }
        if random.u8(..3) == 0 {
            role[format!("deny_{key}")] = json!([random.choice(all)]);
        }
    }
    role
}

#[test]
fn nothing_unlisted_is_callable_and_no_commit_skips_its_level() {
    let mut random = fastrand::Rng::with_seed(7);
    let site = Site::with_database(SMALL, "");
    let roles = Vec::from_iter((0..40).map(|_| random_role(&mut random)));
    let mut config = format!(
        "[callers.me]\nuser = {}\nrole = 'admin'\napprover = true\n",
        nix::unistd::getuid()
    );
    for level in LEVELS {
        config += &format!(
            "[sources.{level}]\nkind = 'sqlite'\npath = 'data/app.db'\nwrites = '{level}'\n"
        );
    }
    for (n, role) in roles.iter().enumerate() {
        let name = format!("r{n}");
        config += &format!(
            "[roles.{name}]\n{}{}",
            toml::to_string(role).unwrap(),
            caller_with_token(&name, &name, &name)
        );
    }
    site.configure(&config);
    let daemon = site.daemon();
    let mut approver = site.socket();
    let every_tool = [approver.tool_names(), vec!["off_sql_execute".to_owned()]].concat();
    let (mut applied, mut by_level) = (0, BTreeSet::new());

    for (n, role) in roles.iter().enumerate() {
        let http = daemon.http().with_token(&format!("r{n}"));
        let listed = http.ask("tools/list", json!({})).json()["result"]["tools"].to_string();
        let is_listed = |tool: &str| listed.contains(&format!("\"name\":\"{tool}\""));
        assert!(is_listed("get_usage_contract") && is_listed("capabilities_summary"));
        let about = json!([
            http.call("get_usage_contract", json!({})).unwrap(),
            http.call("capabilities_summary", json!({})).unwrap()
        ]);
        for tool in &every_tool {
            let is_denied =
                http.call(tool, json!({"no_such_argument": 1})).unwrap_err()["code"] == "denied";
            assert_eq!(is_listed(tool), !is_denied, "{tool} for {role}");
            assert_eq!(is_listed(tool), about.to_string().contains(&format!("\"{tool}\"")));
            assert!(
                is_denied
                    || !role["deny_sources"][0]
                        .as_str()
                        .is_some_and(|source| tool.starts_with(source))
            );
        }
        for level in LEVELS {
            let tool = format!("{level}_sql_execute");
            let (mut plan, mut is_approved) = (None, false);
            for _ in 0..8 {
                let (dry_run, confirm) = (random.u8(..4) == 0, random.u8(..3) > 0);
                let result = http.call(
                    &tool,
                    json!({
                        "statement": "INSERT INTO t VALUES (0)",
                        "dry_run": dry_run,
                        "confirm": confirm,
                    }),
                );
                let is_met = match level {
                    "confirm" => true,
                    "preview" => plan.is_some(),
                    _ => is_approved,
                };
                if !is_listed(&tool) {
                    assert_eq!(result.unwrap_err()["code"], "denied");
                } else if dry_run || !confirm {
                    plan = Some(result.unwrap_or_else(|mut error| error["details"]["preview"].take())["plan_id"].take());
                } else if is_met {
                    (applied, plan, is_approved) = (applied + 1, None, false);
                    by_level.insert(level);
                }
                if level == "approve" && plan.is_some() && !is_approved && random.bool() {
                    is_approved = approver
                        .ask("bulkhead/decide", json!({"plan_id": plan, "approve": true}))["result"]
                        ["approved"]
                        == true;
                }
                assert_eq!(site.count("t"), 3 + applied, "{tool} for {role}");
            }
        }
    }
    assert_eq!(site.audit("intent").len() as i64, applied);
    assert_eq!(by_level, BTreeSet::from(["approve", "confirm", "preview"]));
}

#[test]
fn presets_and_custom_roles_grant_what_they_name() {
    let roles = "[roles.narrow]\npreset = 'analyst'\ngroups = ['Query', 'write']\n[roles.bare]\n\
        sources = ['app']\n[roles.one]\ntools = ['sql_*']";
    for (role, has, lacks) in [
        ("read_only", "run_sql", "sql_execute"),
        ("analyst", "list_tables", "runtime_status"),
        ("operator", "sql_execute", "observability_audit"),
        ("narrow", "run_sql", "sql_execute"),
        ("bare", "run_sql", "sql_execute"),
        ("one", "sql_execute", "run_sql"),
    ] {
        let site = Site::with_database(
            SMALL,
            &format!("writes = 'confirm'\n{roles}\n[callers.me]\nstdio = true\nrole = '{role}'"),
        );
        let tools = json!(site.stdio().tool_names());
        assert_has(&tools, has);
        assert_lacks(&tools, lacks);
        let rights =
            site.run(&["check", "--config", "bulkhead.toml", "--caller", "me", "--json"]).json();
        let refused =
            rights["tools"].as_array().unwrap().iter().find(|tool| tool["tool"] == lacks).unwrap();
        assert_has(&refused["why"], &format!("the role {role} does not have"));
    }
}

#[test]
fn tools_about_bulkhead_show_a_caller_only_its_own_sources() {
    let other = "[sources.payroll]\nkind = 'sqlite'\npath = 'data/app.db'\nwrites = 'confirm'";
    let role = format!(
        "[roles.local]\npreset = 'admin'\ndeny_sources = ['payroll']\n{}",
        caller_with_token("local", "local", "local")
    );
    let site = Site::with_database(SMALL, &format!("writes = 'confirm'\n{other}\n{role}"));
    let daemon = site.daemon();
    for tool in ["sql_execute", "payroll_sql_execute"] {
        daemon
            .http()
            .call(tool, json!({"statement": "INSERT INTO t VALUES (4)", "confirm": true}))
            .unwrap();
    }
    for tool in [
        "capabilities_summary",
        "get_usage_contract",
        "runtime_status",
        "observability_health",
        "observability_metrics",
        "observability_audit",
    ] {
        assert_has(daemon.http().call(tool, json!({})).unwrap(), "payroll");
        assert_lacks(daemon.http().with_token("local").call(tool, json!({})).unwrap(), "payroll");
    }
    assert_eq!(
        daemon.http().call("observability_metrics", json!({})).unwrap()["tool_calls"]["sql_execute"],
        json!({"ok": 1})
    );
}

#[test]
fn status_needs_the_group_diagnostics() {
    let me = nix::unistd::geteuid();
    let policy =
        format!("[roles.narrow]\ngroups = ['query']\n[callers.me]\nuser = {me}\nrole = 'narrow'");
    let site = Site::with_database(SMALL, &policy);
    let _daemon = site.daemon();
    assert_has(site.run(&["status"]).stderr, "lacks the group `diagnostics`");
}
