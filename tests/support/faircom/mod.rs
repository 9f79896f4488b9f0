//! A stand-in for a FairCom server, written from its documented wire format, on real SQLite. It has
//! the traps: 20 items by default, statement errors under a zero code, tokens that expire, tables
//! that ignore rollback (their names start with `raw_`), and success without effect.

mod objects;
mod sql;

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard};

use rusqlite::Connection;
use serde_json::{Value, json};

use super::{Answer, Asked, Site, Stub};

pub const USERNAME: &str = "agent";
pub const PASSWORD: &str = "pw-marked-secret";

type Refusal = (i64, String);
/// The text of `result`.
type Outcome = Result<String, Refusal>;

pub struct State {
    pub database: Connection,
    objects: objects::Objects,
    pub tokens: BTreeSet<String>,
    pub requests: Vec<Value>,
    /// Answers the next request for this action, after carrying it out.
    pub mishap: Option<(&'static str, Answer)>,
}

pub struct FairCom {
    pub stub: Stub,
    state: Arc<Mutex<State>>,
}

impl FairCom {
    pub fn start(sql: &str) -> Self {
        Self::on_port(0, sql)
    }

    pub fn on_port(port: u16, sql: &str) -> Self {
        let database = Connection::open_in_memory().unwrap();
        rusqlite::vtab::series::load_module(&database).unwrap();
        database.execute_batch(&format!("{}{sql}", sql::CATALOGUE)).unwrap();
        let state = State {
            database,
            objects: objects::Objects::default(),
            tokens: BTreeSet::new(),
            requests: Vec::new(),
            mishap: None,
        };
        let state = Arc::new(Mutex::new(state));
        let served = state.clone();
        Self {
            stub: Stub::on_port(port, move |asked| served.lock().unwrap().answer(&asked)),
            state,
        }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// The `params` of each request for an action.
    pub fn sent(&self, action: &str) -> Vec<Value> {
        self.state()
            .requests
            .iter()
            .filter(|request| request["action"] == action)
            .map(|request| request["params"].clone())
            .collect()
    }

    pub fn count(&self, rows: &str) -> i64 {
        self.state()
            .database
            .query_one(&format!("SELECT count(*) FROM {rows}"), [], |row| row.get(0))
            .unwrap()
    }

    /// For a source whose site has the file `password`.
    pub fn settings(&self) -> String {
        format!(
            "base_url = '{}'\nusername = '{USERNAME}'\npassword.file = 'password'",
            self.stub.url()
        )
    }

    pub fn site(&self, settings: &str) -> Site {
        site_for(&self.stub.url(), USERNAME, PASSWORD, settings)
    }
}

pub fn site_for(url: &str, username: &str, password: &str, settings: &str) -> Site {
    let site = Site::new();
    site.write("password", format!("{password}\r\n"));
    site.configure(&format!(
        "[sources.edge]\nkind = 'faircom'\nprefix = ''\nbase_url = '{url}'\n\
         username = '{username}'\npassword.file = 'password'\n{settings}"
    ));
    site
}

impl State {
    pub fn answer(&mut self, asked: &Asked) -> Answer {
        let request = asked.json();
        let action = request["action"].as_str().unwrap_or_default();
        let outcome = if asked.target.starts_with("/api") {
            self.act(action, &request)
        } else {
            Err((14701, "no such path".to_owned()))
        };
        let token = if action == "createSession" {
            json!(self.tokens.last())
        } else {
            request["authToken"].clone()
        };
        let echo = format!(
            r#""requestId":{},"authToken":{token},"debugInfo":{}"#,
            request["requestId"],
            json!({ "request": request })
        );
        let answer = match outcome {
            Ok(result) => Answer::json(
                200,
                format!(r#"{{{echo},"result":{result},"errorCode":0,"errorMessage":""}}"#),
            ),
            // Errors come under either status.
            Err((code, message)) => Answer::json(
                if code < 0 { 200 } else { 400 },
                format!(r#"{{{echo},"errorCode":{code},"errorMessage":{}}}"#, json!(message)),
            ),
        };
        let mishap = self.mishap.take_if(|(wanted, _)| *wanted == action);
        if self.requests.len() < 10_000 {
            self.requests.push(request);
        }
        mishap.map_or(answer, |(_, answer)| answer)
    }

    fn act(&mut self, action: &str, request: &Value) -> Outcome {
        let (params, token) =
            (&request["params"], request["authToken"].as_str().unwrap_or_default());
        match (request["api"].as_str().unwrap_or_default(), action) {
            ("admin", "createSession")
                if params["username"] == USERNAME && params["password"] == PASSWORD =>
            {
                let token = format!("token-marked-secret-{:06}", self.requests.len());
                self.tokens.insert(token.clone());
                Ok(json!({ "authToken": token }).to_string())
            }
            ("admin", "createSession") => {
                Err((451, format!("wrong password {}", params["password"])))
            }
            _ if !self.tokens.contains(token) => {
                Err((12031, format!("the authToken {token} has expired")))
            }
            ("admin", "pingSession") => Ok("{}".to_owned()),
            ("admin", "deleteSession") => {
                Ok(json!({ "ended": self.tokens.remove(token) }).to_string())
            }
            ("db", _) => sql::act(&self.database, action, params),
            (api, _) => self.objects.act(api, action, params).map(|result| result.to_string()),
        }
    }
}

/// One page of a listing.
fn page(items: impl Iterator<Item = Value>, params: &Value) -> Value {
    let most = params["maxRecords"].as_i64().map_or(20, |most| most as usize);
    json!({
        "data": Value::from_iter(items.skip(params["skipRecords"].as_u64().unwrap_or(0) as usize).take(most)),
    })
}

fn names(list: &Value) -> impl Iterator<Item = String> {
    list.as_array()
        .into_iter()
        .flatten()
        .filter_map(|item| item.as_str().or(item["tableName"].as_str()))
        .map(str::to_lowercase)
}
