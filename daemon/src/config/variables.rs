//! With no file, the variables of the servers that Bulkhead replaces give the configuration.

use bulkhead_ipc::Object;
use serde_json::{Value, json};

use super::{ConfigError, keyword};

/// The role of every caller of such a configuration.
pub const ROLE: &str = "environment";

#[derive(Clone, Copy)]
enum Form {
    Text,
    Number,
    Flag,
    /// A flag for `writes`.
    Writes,
    /// Separated by commas.
    List,
    Secret,
    /// With `~` and `$NAME` expanded, and from the current folder.
    Path,
}

struct Server {
    /// Any of these selects it.
    selected_by: &'static [&'static str],
    /// TOML, which the variables add to.
    base: &'static str,
    /// A variable, the dotted key that it sets, and its form. `serve.*` are that command's options.
    variables: &'static [(&'static str, &'static str, Form)],
    /// What no single variable says.
    finish: fn(&mut Value),
}

const SERVERS: &[Server] = &[
    Server {
        selected_by: &["FAIRCOM_API_BASE_URL"],
        base: "[sources.faircom]\nkind = 'faircom'\nprefix = ''",
        variables: &[
            ("FAIRCOM_API_BASE_URL", "sources.faircom.base_url", Form::Text),
            ("FAIRCOM_API_TOKEN", "sources.faircom.token", Form::Secret),
            ("FAIRCOM_API_USERNAME", "sources.faircom.username", Form::Text),
            ("FAIRCOM_API_PASSWORD", "sources.faircom.password", Form::Secret),
            ("FAIRCOM_API_TIMEOUT_SECONDS", "sources.faircom.timeout_seconds", Form::Number),
            ("FAIRCOM_TLS_VERIFY", "sources.faircom.tls_verify", Form::Flag),
            ("FAIRCOM_SQL_ALLOWLIST", "sources.faircom.sql_allowlist", Form::List),
            ("FAIRCOM_SQL_DENYLIST", "sources.faircom.sql_denylist", Form::List),
            ("FAIRCOM_POLICY_PRESET", "roles.environment.preset", Form::Text),
            ("FAIRCOM_TOOL_GROUP_ALLOWLIST", "roles.environment.groups", Form::List),
            ("FAIRCOM_HTTP_HOST", "serve.host", Form::Text),
            ("FAIRCOM_HTTP_PORT", "serve.port", Form::Number),
            ("BULKHEAD_ALLOW_DANGEROUS", "sources.faircom.dangerous", Form::Flag),
        ],
        finish: |tree| {
            // The role decides which writes; without one that was asked for, there are none.
            let role = &tree["roles"][ROLE];
            let names_writes = |groups: &Vec<Value>| {
                groups.iter().any(|group| {
                    ["write", "connector"].contains(&keyword(group.as_str().unwrap_or("")).as_str())
                })
            };
            if role["groups"].as_array().map_or(role["preset"].is_string(), names_writes) {
                tree["sources"]["faircom"]["writes"] = json!("confirm");
            }
        },
    },
    Server {
        selected_by: &["FC_SERVER", "LG_COORDINATOR"],
        base: "[sources.lab]\nkind = 'lab'\nprefix = ''\nwrites = 'confirm'\ntimeout_seconds = 60",
        variables: &[
            ("FC_SERVER", "sources.lab.fc_server", Form::Text),
            ("LG_COORDINATOR", "sources.lab.lg_coordinator", Form::Text),
            ("PATH", "sources.lab.search_path", Form::Text),
            ("BOARDS_CONFIG", "sources.lab.boards_config", Form::Path),
            ("FC_MCP_WORKDIR", "sources.lab.work_folder", Form::Path),
            ("SSH_AUTH_SOCK", "sources.lab.ssh_agent", Form::Text),
            ("PREDEPLOY_KNOWLEDGE_URL", "sources.lab.board_list_url", Form::Text),
            ("FC_MCP_TRANSPORT", "serve.transport", Form::Text),
            ("FC_MCP_HOST", "serve.host", Form::Text),
            ("FC_MCP_PORT", "serve.port", Form::Number),
            ("FC_MCP_PATH", "serve.path", Form::Text),
            ("BULKHEAD_ALLOW_DANGEROUS", "sources.lab.dangerous", Form::Flag),
        ],
        finish: |tree| {
            tree["sources"]["lab"]["state_folder"] =
                json!(super::default_audit_path().map(|log| log.with_file_name("lab")))
        },
    },
    Server {
        selected_by: &["DATABRIDGE_DB_PATH", "DATABRIDGE_TRANSPORT"],
        base: include_str!("../../../packaging/examples/titanic.toml"),
        variables: &[
            ("DATABRIDGE_DB_PATH", "sources.titanic.path", Form::Path),
            ("DATABRIDGE_MAX_RESULTS", "sources.titanic.max_rows", Form::Number),
            ("DATABRIDGE_QUERY_TIMEOUT", "sources.titanic.timeout_seconds", Form::Number),
            ("DATABRIDGE_TRANSPORT", "serve.transport", Form::Text),
            ("DATABRIDGE_HOST", "serve.host", Form::Text),
            ("DATABRIDGE_PORT", "serve.port", Form::Number),
        ],
        // Its host and port did not imply HTTP.
        finish: |tree| {
            if tree["serve"]["transport"].is_null() {
                tree["serve"]["transport"] = json!("stdio");
            }
        },
    },
    Server {
        selected_by: &["AIOTIC_BASE_URL"],
        base: include_str!("../../../packaging/examples/aiotic.toml"),
        variables: &[
            ("AIOTIC_BASE_URL", "sources.aiotic.base_url", Form::Text),
            ("AIOTIC_MCP_ALLOW_WRITES", "sources.aiotic.writes", Form::Writes),
            ("AIOTIC_MCP_ALLOW_DANGEROUS", "sources.aiotic.dangerous", Form::Flag),
            ("AIOTIC_MCP_HOST", "serve.host", Form::Text),
            ("AIOTIC_MCP_RATE_BURST", "limits.rate_burst", Form::Number),
            ("AIOTIC_MCP_RATE_PER_SECOND", "limits.rate_per_second", Form::Number),
            ("AIOTIC_MCP_MAX_BODY", "limits.max_body_bytes", Form::Number),
            ("AIOTIC_MCP_TRUST_PROXY", "listen.trusted_proxies", Form::List),
            ("AIOTIC_MCP_ALLOWED_HOSTS", "listen.allowed_hosts", Form::List),
            ("AIOTIC_MCP_ALLOWED_ORIGINS", "listen.allowed_origins", Form::List),
            ("AIOTIC_MCP_BLOCKLIST", "listen.blocklist", Form::Path),
            ("AIOTIC_MCP_ANALYTICS_DIR", "usage.folder", Form::Path),
            ("AIOTIC_MCP_RETENTION_DAYS", "usage.retention_days", Form::Number),
            ("AIOTIC_MCP_LOG_DAY_MAX_MB", "usage.max_day_mb", Form::Number),
            ("AIOTIC_MCP_LOG_MAX_MB", "usage.max_total_mb", Form::Number),
            ("AIOTIC_MCP_GEOIP_DB", "usage.geoip", Form::Path),
        ],
        finish: |_| {},
    },
    Server {
        selected_by: &["UPSTREAM_BASE_URL"],
        base: include_str!("../../../packaging/examples/records.toml"),
        variables: &[
            ("UPSTREAM_BASE_URL", "sources.records.base_url", Form::Text),
            ("ALLOW_WRITES", "sources.records.writes", Form::Writes),
        ],
        finish: |_| {},
    },
];

const FOR_ALL: &[(&str, &str, Form)] = &[
    ("BULKHEAD_BEHIND_TLS_PROXY", "listen.behind_tls_proxy", Form::Flag),
    ("BULKHEAD_ALLOWED_HOSTS", "listen.allowed_hosts", Form::List),
];

/// `None` if no server's variables are set.
pub fn tree() -> Result<Option<Value>, ConfigError> {
    let is_selected =
        |server: &&Server| server.selected_by.iter().any(|name| value_of(name).is_some());
    let server = match Vec::from_iter(SERVERS.iter().filter(is_selected))[..] {
        [] => return Ok(None),
        [server] => server,
        [one, other, ..] => {
            let (one, other) = (one.selected_by[0], other.selected_by[0]);
            return Err(ConfigError(format!(
                "both {one} and {other} or their kin are set. Unset one, or use a \
                 configuration file."
            )));
        }
    };
    let mut tree: Value =
        toml::from_str(server.base).map_err(|cause| ConfigError(cause.to_string()))?;
    for (name, key, form) in server.variables.iter().chain(FOR_ALL) {
        if let Some(text) = value_of(name) {
            *key.split('.').fold(&mut tree, |table, part| &mut table[part]) =
                form.read(name, text.trim())?;
        }
    }
    (server.finish)(&mut tree);
    let role = &mut tree["roles"][ROLE];
    if role.as_object().is_none_or(Object::is_empty) {
        role["preset"] = json!("default");
    }
    tree["callers"]["stdio"] = json!({ "stdio": true, "role": ROLE });
    Ok(Some(tree))
}

fn value_of(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|text| !text.trim().is_empty())
}

impl Form {
    fn read(self, name: &str, text: &str) -> Result<Value, ConfigError> {
        let refusal = |wanted| ConfigError(format!("{name} is {text:?}, which is not {wanted}"));
        Ok(match self {
            Self::Text => json!(text),
            Self::Secret => json!({ "env": name }),
            Self::Path => {
                let path = shellexpand::full_with_context(
                    text,
                    || value_of("HOME"),
                    |name| std::env::var(name).map(Some),
                )
                .ok()
                .and_then(|path| std::path::absolute(&*path).ok());
                json!(
                    path.ok_or_else(|| refusal("a path whose variables are set"))?
                        .to_string_lossy()
                )
            }
            Self::List => text.split(',').map(str::trim).filter(|item| !item.is_empty()).collect(),
            Self::Number => Value::Number(text.parse().map_err(|_| refusal("a number"))?),
            Self::Writes => {
                json!(if Self::Flag.read(name, text)? == true { "confirm" } else { "off" })
            }
            Self::Flag => match keyword(text).as_str() {
                "1" | "true" | "yes" | "on" => json!(true),
                "0" | "false" | "no" | "off" => json!(false),
                _ => return Err(refusal("true or false")),
            },
        })
    }
}
