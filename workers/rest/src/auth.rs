//! `[auth]`: the credential, where it goes, and OAuth2's client credentials grant.

use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use bulkhead_ipc::{Error, Rejection, Secret, Secrets};
use bulkhead_upstream::header::{AUTHORIZATION, CONTENT_TYPE, HeaderName, HeaderValue};
use bulkhead_upstream::{Method, Request, Upstream, Url};
use bulkhead_worker::Stop;
use serde::Deserialize;
use serde_json::Value;

use crate::styles::escape;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    token: Option<Secret>,
    api_key: Option<Secret>,
    header: Option<String>,
    query: Option<String>,
    username: Option<String>,
    password: Option<Secret>,
    token_url: Option<String>,
    client_id: Option<String>,
    client_secret: Option<Secret>,
    scope: Option<String>,
}

pub enum Auth {
    None,
    Bearer(Secret),
    Header(HeaderName, Secret),
    Query(String, Secret),
    Basic(String, Secret),
    Client(Box<OAuth>),
}

pub struct OAuth {
    url: Url,
    id: String,
    secret: Secret,
    scope: Option<String>,
    /// With its end. The lock makes callers share one request for it.
    token: tokio::sync::Mutex<Option<(String, Instant)>>,
}

#[derive(Default)]
pub struct Grant {
    pub credential: String,
    /// Each form in which a reply could give one away.
    pub secrets: Secrets,
    is_new: bool,
}

impl Auth {
    pub fn new(given: Settings) -> Result<Self, Rejection> {
        let incomplete = || {
            Rejection::new(
                "",
                "set one of: token; api_key; username and password; token_url, client_id and \
                 client_secret",
            )
        };
        Ok(match (given.token, given.api_key, given.password, given.client_secret) {
            (None, None, None, None) if given.username.is_none() && given.token_url.is_none() => {
                Self::None
            }
            (Some(token), None, None, None) => Self::Bearer(token),
            (None, Some(key), None, None) => match given.query {
                Some(name) => Self::Query(name, key),
                None => {
                    let name = given.header.as_deref().unwrap_or("X-API-Key").trim().parse();
                    Self::Header(
                        name.map_err(|_| Rejection::new("header", "this is not a header's name"))?,
                        key,
                    )
                }
            },
            (None, None, Some(password), None) => {
                Self::Basic(given.username.ok_or_else(incomplete)?, password)
            }
            (None, None, None, Some(secret)) => Self::Client(Box::new(OAuth {
                url: Upstream::parse_url("token_url", &given.token_url.ok_or_else(incomplete)?)?,
                id: given.client_id.ok_or_else(incomplete)?,
                secret,
                scope: given.scope,
                token: Default::default(),
            })),
            _ => return Err(incomplete()),
        })
    }

    pub fn other_urls(&self) -> &[Url] {
        match self {
            Self::Client(oauth) => std::slice::from_ref(&oauth.url),
            _ => &[],
        }
    }

    /// Whether a parameter of this name is the credential.
    pub fn owns(&self, name: &str) -> bool {
        match self {
            Self::Header(own, _) => name.eq_ignore_ascii_case(own.as_str()),
            Self::Query(own, _) => name.eq_ignore_ascii_case(own),
            _ => false,
        }
    }

    pub async fn secrets(&self, upstream: &Upstream, stop: &Stop) -> Result<Grant, Error> {
        let (secret, (credential, is_new)) = match self {
            Self::None => return Ok(Grant::default()),
            Self::Bearer(secret) | Self::Header(_, secret) | Self::Query(_, secret) => {
                (secret, (secret.reveal()?.trim().to_owned(), false))
            }
            Self::Basic(name, password) => (
                password,
                (BASE64_STANDARD.encode(format!("{name}:{}", password.reveal()?)), false),
            ),
            Self::Client(oauth) => (&oauth.secret, stop.limit(oauth.token(upstream, stop)).await??),
        };
        let plain = [&credential, secret.reveal()?];
        let secrets =
            plain.into_iter().flat_map(|secret| [secret.to_owned(), escape(secret)]).collect();
        Ok(Grant { credential, secrets, is_new })
    }

    pub fn sign(&self, request: &mut Request, credential: &str) -> Result<(), Error> {
        let (name, value) = match self {
            Self::None => return Ok(()),
            Self::Query(name, _) => {
                let earlier =
                    request.url().query().map(|query| format!("{query}&")).unwrap_or_default();
                request.url_mut().set_query(Some(&format!(
                    "{earlier}{}={}",
                    escape(name),
                    escape(credential)
                )));
                return Ok(());
            }
            Self::Header(name, _) => (name.clone(), credential.to_owned()),
            Self::Basic(..) => (AUTHORIZATION, format!("Basic {credential}")),
            Self::Bearer(_) | Self::Client(_) => (AUTHORIZATION, format!("Bearer {credential}")),
        };
        request.headers_mut().insert(name, header_value(&value)?);
        Ok(())
    }

    /// Drops a token that was refused. Returns whether another could do better.
    pub async fn forget(&self, refused: &Grant) -> bool {
        let Self::Client(oauth) = self else { return false };
        oauth.token.lock().await.take_if(|(token, _)| *token == refused.credential);
        !refused.is_new
    }
}

impl OAuth {
    /// Returns also whether it was fetched just now.
    async fn token(&self, upstream: &Upstream, stop: &Stop) -> Result<(String, bool), Error> {
        let mut known = self.token.lock().await;
        if let Some((token, _)) = known.as_ref().filter(|(_, end)| Instant::now() < *end) {
            return Ok((token.clone(), false));
        }
        let mut request = Request::new(Method::POST, self.url.clone());
        let client = BASE64_STANDARD.encode(format!(
            "{}:{}",
            escape(&self.id),
            escape(self.secret.reveal()?)
        ));
        request.headers_mut().extend([
            (AUTHORIZATION, header_value(&format!("Basic {client}"))?),
            (CONTENT_TYPE, header_value("application/x-www-form-urlencoded")?),
        ]);
        let scope = self
            .scope
            .as_ref()
            .map(|scope| format!("&scope={}", escape(scope)))
            .unwrap_or_default();
        *request.body_mut() = Some(format!("grant_type=client_credentials{scope}").into());
        let response = upstream.read(request, stop).await?;
        let answer: Value = serde_json::from_slice(&response.body).unwrap_or_default();
        let token =
            answer["access_token"].as_str().filter(|token| !token.is_empty()).ok_or_else(|| {
                let hint = "Have the administrator check client_id, client_secret and scope.";
                Error::upstream(format!("{} gave no token: {}", self.url, response.status), hint)
            })?;
        let life = Duration::from_secs(answer["expires_in"].as_u64().unwrap_or(3600).min(86_400));
        *known = Some((token.to_owned(), Instant::now() + life.mul_f64(0.9)));
        Ok((token.to_owned(), true))
    }
}

fn header_value(text: &str) -> Result<HeaderValue, Error> {
    let hint = "Have the administrator put it on one line.";
    text.parse()
        .map_err(|_| Error::unavailable("this source's credential cannot go in a header", hint))
}
