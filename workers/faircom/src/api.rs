//! FairCom's envelope and session. One login serves all calls, and is renewed when it expires.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bulkhead_ipc::{Code, Error, Object, Secret, Secrets, mask_secrets, object, secrets_in};
use bulkhead_upstream::{Method, Request, Response, Upstream, Url, header};
use bulkhead_worker::{Stop, lengthy};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::sync::Mutex;

/// The only answers that prove that a request was not acted on, and so may be sent again.
const EXPIRED_TOKEN: [i64; 2] = [12031, 60031];
const NOT_FOUND: [i64; 6] = [100, 101, 4023, 4094, -20005, -20006];
const LOCKED: i64 = -17042;
/// FairCom locks an account after too many wrong passwords.
const PAUSE_AFTER_REFUSED_LOGIN: Duration = Duration::from_secs(30);
const REFUSED_LOGIN: [i64; 4] = [450, 451, 584, 12033];

pub enum Credentials {
    Token(Secret),
    Password(String, Secret),
}

impl Credentials {
    fn secret(&self) -> Option<&str> {
        let (Self::Token(secret) | Self::Password(_, secret)) = self;
        secret.reveal().ok()
    }
}

enum Session {
    None,
    Open(Arc<str>),
    Refused(Error, Instant),
}

pub struct Api {
    pub upstream: Upstream,
    url: Url,
    credentials: Credentials,
    secrets: Arc<Secrets>,
    session: Mutex<Session>,
}

/// The envelope's verdict, or one statement's.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    pub error_code: i64,
    #[serde(default)]
    pub error_message: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Effect {
    Read,
    Write,
}

impl Api {
    pub fn new(upstream: Upstream, credentials: Credentials) -> Self {
        let mut url = upstream.base_url.clone();
        let path = url.path().trim_end_matches('/');
        let has_endpoint = path.ends_with("/api") || path.contains("/api/");
        url.set_path(&if has_endpoint { path.to_owned() } else { format!("{path}/api") });
        let secrets = Arc::new(Secrets::from_iter(credentials.secret()));
        Self { upstream, url, credentials, secrets, session: Mutex::new(Session::None) }
    }

    /// A result without this source's own password or token.
    pub async fn scrubbed(&self, json: String) -> Result<String, Error> {
        let json = bulkhead_worker::scrubbed(json, self.secrets.clone()).await;
        json.ok_or_else(|| Error::internal("FairCom's reply nests too deep"))
    }

    /// The envelope, with secrets masked. Not for rows, whose numbers this could round.
    pub async fn read(
        &self,
        api: &str,
        action: &str,
        params: &Object,
        stop: &Stop,
    ) -> Result<Object, Error> {
        let response = self.send(Effect::Read, api, action, params, stop).await?;
        lengthy(response.body.len(), move || shown(&response)).await
    }

    pub async fn write(
        &self,
        api: &str,
        action: &str,
        params: &Object,
        stop: &Stop,
    ) -> Result<Object, Error> {
        let response = self.send(Effect::Write, api, action, params, stop).await?;
        lengthy(response.body.len(), move || shown(&response)).await
    }

    /// A successful reply, as it came.
    pub async fn read_raw(
        &self,
        action: &str,
        params: &Object,
        stop: &Stop,
    ) -> Result<Response, Error> {
        self.send(Effect::Read, "db", action, params, stop).await
    }

    async fn send(
        &self,
        effect: Effect,
        api: &str,
        action: &str,
        params: &Object,
        stop: &Stop,
    ) -> Result<Response, Error> {
        let mut expired = None;
        loop {
            let token = stop
                .limit(self.token(expired.as_ref(), stop))
                .await
                .flatten()
                .map_err(|error| self.before_sending(error))?;
            let (response, status) =
                self.post(effect, self.request(api, action, params, Some(&token)), stop).await?;
            let can_renew =
                expired.is_none() && matches!(self.credentials, Credentials::Password(..));
            match status.error_code {
                0 => return Ok(response),
                code if can_renew && EXPIRED_TOKEN.contains(&code) => expired = Some(token),
                _ => {
                    return Err(self.failure(
                        &status,
                        action,
                        &[secrets_in(&json!(params)), vec![token.to_string()]].concat(),
                    ));
                }
            }
        }
    }

    fn before_sending(&self, mut error: Error) -> Error {
        if error.code == Code::Timeout && !error.message.contains(&self.upstream.host()) {
            error.message =
                format!("{} did not answer the login: {}", self.upstream.host(), error.message);
        }
        error
    }

    async fn token(&self, expired: Option<&Arc<str>>, stop: &Stop) -> Result<Arc<str>, Error> {
        let (username, password) = match &self.credentials {
            Credentials::Token(token) => return Ok(token.reveal()?.into()),
            Credentials::Password(username, password) => (username, password.reveal()?),
        };
        let mut session = self.session.lock().await;
        match &*session {
            Session::Open(token) if Some(token) != expired => return Ok(token.clone()),
            Session::Refused(error, when) if when.elapsed() < PAUSE_AFTER_REFUSED_LOGIN => {
                return Err(error.clone());
            }
            _ => *session = Session::None,
        }
        let params =
            object! { "username": username, "password": password, "description": "bulkhead" };
        let (response, status) = self
            .post(Effect::Read, self.request("admin", "createSession", &params, None), stop)
            .await?;
        let reply: Value = serde_json::from_slice(&response.body).unwrap_or_default();
        let token = reply["result"]["authToken"].as_str().or(reply["authToken"].as_str());
        if let Some(token) =
            token.filter(|token| status.error_code == 0 && !token.is_empty()).map(Arc::<str>::from)
        {
            *session = Session::Open(token.clone());
            return Ok(token);
        }
        let why = self.failure(&status, "createSession", &[]).message;
        let hint = "Have the administrator check this source's username and password.";
        let error =
            Error::unavailable(format!("cannot log in to {}: {why}", self.upstream.host()), hint);
        if REFUSED_LOGIN.contains(&status.error_code) {
            *session = Session::Refused(error.clone(), Instant::now());
        }
        Err(error)
    }

    /// A session whose token was given is not ours to end.
    pub async fn log_out(&self, stop: &Stop) {
        if let Session::Open(token) = &*self.session.lock().await {
            let _ = self
                .upstream
                .write(self.request("admin", "deleteSession", &Object::new(), Some(token)), stop)
                .await;
        }
    }

    fn request(&self, api: &str, action: &str, params: &Object, token: Option<&str>) -> Request {
        // The server's defaults for these can be configured, so none is relied on.
        let options =
            json!({ "dataFormat": "objects", "numberFormat": "number", "binaryFormat": "hex" });
        let mut body = object! {
            "api": api,
            "action": action,
            "params": params,
            "responseOptions": options,
            "debug": "none",
        };
        body.extend(token.map(|token| ("authToken".to_owned(), json!(token))));
        let mut request = Request::new(Method::POST, self.url.clone());
        request
            .headers_mut()
            .insert(header::CONTENT_TYPE, header::HeaderValue::from_static("application/json"));
        *request.body_mut() = Some(Value::Object(body).to_string().into());
        request
    }

    /// FairCom reports errors under any HTTP status, so the body is judged first.
    async fn post(
        &self,
        effect: Effect,
        request: Request,
        stop: &Stop,
    ) -> Result<(Response, Status), Error> {
        let response = match effect {
            Effect::Read => self.upstream.read(request, stop).await?,
            Effect::Write => self.upstream.write(request, stop).await?,
        };
        let body = response.body.clone();
        if let Ok(status) = lengthy(body.len(), move || serde_json::from_slice(&body)).await {
            return Ok((response, status));
        }
        let kind = if serde_json::from_slice::<IgnoredAny>(&response.body).is_ok() {
            "no errorCode"
        } else {
            "no JSON"
        };
        let why = format!(
            "{} answered HTTP {} with {kind}",
            self.upstream.host(),
            response.status.as_u16()
        );
        Err(match effect {
            Effect::Write if !response.status.is_client_error() => Error::outcome_unknown(&why),
            _ if response.status.is_server_error() => Error::unavailable(why, "Try again."),
            _ => Error::upstream(
                why,
                "Have the administrator check that base_url is FairCom's JSON API.",
            ),
        })
    }

    pub fn failure(&self, status: &Status, action: &str, secrets: &[String]) -> Error {
        let secrets = secrets.iter().map(String::as_str).chain(self.credentials.secret());
        let message = status.error_message.as_deref().unwrap_or("no message");
        let message = Secrets::from_iter(secrets).scrub(message);
        let (code, hint) = match status.error_code {
            code if NOT_FOUND.contains(&code) => {
                (Code::NotFound, "Check the name with the matching list tool.")
            }
            code if EXPIRED_TOKEN.contains(&code) => {
                (Code::Unavailable, "Have the administrator renew this source's token.")
            }
            LOCKED => (Code::Busy, "Try again."),
            _ => (Code::UpstreamError, "Correct the request as FairCom's message says."),
        };
        Error::new(
            code,
            format!("FairCom refused {action} with error {}: {message}", status.error_code),
            hint,
        )
        .with("errorCode", status.error_code)
        .with("errorMessage", message)
    }
}

fn shown(response: &Response) -> Result<Object, Error> {
    let mut reply: Value = serde_json::from_slice(&response.body).map_err(Error::internal)?;
    mask_secrets(&mut reply);
    let mut envelope = object! {
        "result": reply["result"].take(),
        "errorCode": 0,
        "errorMessage": reply["errorMessage"].take(),
    };
    // The rest of debugInfo repeats the request, passwords and all.
    if let Some(warnings) = reply["debugInfo"].get("warnings") {
        envelope.insert("debugInfo".to_owned(), json!({ "warnings": warnings }));
    }
    Ok(envelope)
}

/// The items of an envelope's `result.data`.
pub fn data(envelope: &Object) -> &[Value] {
    envelope["result"]["data"].as_array().map_or(&[], Vec::as_slice)
}

/// Turns "there is no such thing" into `None`.
pub fn found<T>(outcome: Result<T, Error>) -> Result<Option<T>, Error> {
    match outcome {
        Err(error) if error.code == Code::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}
