//! The MCP session with the plugin, which is trusted with nothing: not even the length of a line.

use std::collections::HashMap;
use std::future::ready;
use std::sync::Arc;

use bulkhead_ipc::{Error, Progress, Secrets};
use bulkhead_worker::{Stop, lengthy, scrubbed};
use futures_util::{SinkExt, StreamExt};
use parking_lot::Mutex;
use rmcp::model::{
    ClientJsonRpcMessage, ClientRequest, ProgressNotificationParam, ProgressToken, ProtocolVersion,
    ServerJsonRpcMessage, ServerResult, SubscriptionFilter,
};
use rmcp::service::{
    ClientLifecycleMode, NotificationContext, PeerRequestOptions, RunningService,
    serve_client_with_lifecycle,
};
use rmcp::{ClientHandler, RoleClient, ServiceError};
use tokio::sync::Notify;
use tokio_util::codec::{AnyDelimiterCodec, AnyDelimiterCodecError, FramedRead, FramedWrite};
use tokio_util::sync::CancellationToken;

/// Beyond the cap on results, for lists of tools, and so that a result that is a little too long
/// does not cost the plugin its life.
const SPARE_LINE_BYTES: usize = 16 << 20;

pub struct Client {
    pub service: RunningService<RoleClient, Listener>,
    ended: CancellationToken,
}

#[derive(Default)]
pub struct Listener {
    calls: Mutex<HashMap<ProgressToken, Stop>>,
    changed: Arc<Notify>,
    secrets: Arc<Secrets>,
}

type Context = NotificationContext<RoleClient>;

impl ClientHandler for Listener {
    async fn on_progress(&self, notice: ProgressNotificationParam, _: Context) {
        if let Some(stop) = self.calls.lock().get(&notice.progress_token) {
            stop.report(Progress {
                done: notice.progress,
                total: notice.total,
                message: notice.message.map(|text| format!("{:.500}", self.secrets.scrub(&text))),
            });
        }
    }

    async fn on_tool_list_changed(&self, _: Context) {
        self.changed.notify_one();
    }

    async fn on_prompt_list_changed(&self, _: Context) {
        self.changed.notify_one();
    }

    async fn on_resource_list_changed(&self, _: Context) {
        self.changed.notify_one();
    }
}

impl Client {
    pub async fn greet(
        stream: std::os::unix::net::UnixStream,
        max_result_bytes: usize,
        secrets: Arc<Secrets>,
    ) -> Result<Self, String> {
        let stream =
            stream.set_nonblocking(true).and_then(|()| tokio::net::UnixStream::from_std(stream));
        let (input, output) = stream.map_err(|cause| cause.to_string())?.into_split();
        let lines = || {
            AnyDelimiterCodec::new_with_max_length(
                b"\n".into(),
                b"\n".into(),
                max_result_bytes + SPARE_LINE_BYTES,
            )
        };
        let ended = CancellationToken::new();
        let ends_with_the_stream = ended.clone().drop_guard();
        let is_whole = |line: &Result<_, AnyDelimiterCodecError>| {
            ready(
                line.as_ref()
                    .inspect_err(|cause| eprintln!("giving the plugin up: {cause}"))
                    .is_ok(),
            )
        };
        let incoming =
            FramedRead::new(input, lines()).take_while(is_whole).filter_map(move |line| {
                let _ = &ends_with_the_stream;
                let line = line.unwrap_or_default();
                // Many servers print banners and logs here.
                Box::pin(lengthy(line.len(), move || {
                    serde_json::from_slice::<ServerJsonRpcMessage>(&line).ok()
                }))
            });
        let outgoing = FramedWrite::new(output, lines()).with(|message: ClientJsonRpcMessage| {
            ready(
                serde_json::to_string(&message)
                    .map_err(|cause| AnyDelimiterCodecError::Io(cause.into())),
            )
        });
        let any_revision = ClientLifecycleMode::Auto {
            preferred_versions: vec![ProtocolVersion::V_2026_07_28],
            legacy_version: Some(ProtocolVersion::V_2025_11_25),
        };
        let listener = Listener { secrets, ..Listener::default() };
        let service = serve_client_with_lifecycle(listener, (outgoing, incoming), any_revision)
            .await
            .map_err(|cause| cause.to_string())?;

        // Since 2026, changes have to be asked for.
        if service
            .peer_info()
            .is_some_and(|server| server.protocol_version >= ProtocolVersion::V_2026_07_28)
        {
            let (peer, changed) = (service.peer().clone(), service.service().changed.clone());
            tokio::spawn(async move {
                let lists = SubscriptionFilter::builder()
                    .tools_list_changed()
                    .prompts_list_changed()
                    .resources_list_changed()
                    .build();
                let Ok(mut subscription) = peer.listen(lists).await else { return };
                while let Ok(Some(_)) = subscription.next().await {
                    changed.notify_one();
                }
            });
        }
        Ok(Self { service, ended })
    }

    /// Waits for that, and returns false if the plugin ends first.
    pub async fn lists_have_changed(&self) -> bool {
        self.ended.run_until_cancelled(self.service.service().changed.notified()).await.is_some()
    }

    /// Returns MCP's result as JSON.
    pub async fn ask(
        &self,
        request: ClientRequest,
        is_write: bool,
        stop: &Stop,
    ) -> Result<String, Error> {
        let gone = |cause: ServiceError| {
            Error::unavailable(
                format!("the plugin has gone: {cause}"),
                "Try again, once it has restarted.",
            )
        };
        let unclear =
            |error: Error| if is_write { Error::outcome_unknown(&error.message) } else { error };
        let sending =
            self.service.send_cancellable_request(request, PeerRequestOptions::no_options());
        let mut sent = stop.limit(sending).await.map_err(unclear)?.map_err(gone)?;
        let Listener { calls, secrets, .. } = self.service.service();
        calls.lock().insert(sent.progress_token.clone(), stop.clone());
        let answer = stop.limit(&mut sent.rx).await;
        calls.lock().remove(&sent.progress_token);
        let failed = |message: String| {
            let error = Error::upstream(
                secrets.scrub(&message),
                "These are the plugin's words. Check the arguments, and what it has done.",
            );
            if is_write { error.with("mutation_applied", ()) } else { error }
        };
        match answer.map(|answer| answer.unwrap_or(Err(ServiceError::TransportClosed))) {
            Ok(Ok(ServerResult::CallToolResult(result))) if result.is_error == Some(true) => {
                let texts = result.content.iter().filter_map(|block| Some(&*block.as_text()?.text));
                Err(failed(Vec::from_iter(texts).join("\n")))
            }
            Ok(Ok(
                result @ (ServerResult::CallToolResult(_)
                | ServerResult::GetPromptResult(_)
                | ServerResult::ReadResourceResult(_)),
            )) => {
                let json = serde_json::to_string(&result).map_err(Error::internal)?;
                let json = scrubbed(json, secrets.clone()).await;
                json.ok_or_else(|| failed("its result nests too deep".to_owned()))
            }
            Ok(Ok(_)) => Err(failed(
                "the plugin wants more input, or gave a kind of result that is not passed on"
                    .to_owned(),
            )),
            Ok(Err(ServiceError::McpError(error))) => Err(failed(error.message.into())),
            Ok(Err(cause)) => Err(unclear(gone(cause))),
            Err(stopped) => {
                tokio::spawn(sent.cancel(None));
                Err(unclear(stopped))
            }
        }
    }
}
