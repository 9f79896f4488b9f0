//! Counts of calls. Labels come from the catalogue and the closed set of codes, never from a
//! client.

use std::collections::BTreeMap;
use std::time::Duration;

use bulkhead_ipc::Code;
use prometheus::core::Collector;
use prometheus::{
    HistogramOpts, HistogramVec, IntCounterVec, IntGauge, IntGaugeVec, Opts, TextEncoder,
};
use serde::Serialize;

use super::catalogue::Entry;
use super::{Current, Front};
use crate::policy::Caller;

const BUCKETS: [f64; 12] =
    [0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1.0, 5.0, 30.0];

pub struct Metrics {
    calls: HistogramVec,
    denials: IntCounterVec,
}

#[derive(Default, Serialize)]
pub struct ToolFigures {
    pub calls: BTreeMap<String, u64>,
    pub seconds: f64,
}

impl Metrics {
    pub fn new() -> prometheus::Result<Self> {
        let calls = HistogramOpts::new(
            "bulkhead_tool_call_duration_seconds",
            "Time to answer a tool call.",
        );
        let denials = Opts::new("bulkhead_denials_total", "Requests refused, by cause.");
        Ok(Self {
            denials: IntCounterVec::new(denials, &["cause"])?,
            calls: HistogramVec::new(
                calls.buckets(BUCKETS.into()),
                &["outcome", "source", "tool"],
            )?,
        })
    }

    pub fn count_call(&self, entry: &Entry, failure: Option<Code>, took: Duration) {
        let outcome = failure.map(|code| code.to_string());
        let labels =
            [outcome.as_deref().unwrap_or("ok"), entry.source_name().unwrap_or(""), entry.name()];
        self.calls.with_label_values(&labels).observe(took.as_secs_f64());
    }

    pub fn count_denial(&self, cause: &'static str) {
        self.denials.with_label_values(&[cause]).inc();
    }

    /// In Prometheus's text form, without the sources that the caller may not see.
    pub async fn exposition(
        &self,
        front: &Front,
        current: &Current,
        caller: &Caller<'_>,
    ) -> prometheus::Result<String> {
        let up = IntGaugeVec::new(
            Opts::new("bulkhead_source_up", "Whether the source answered its last probe."),
            &["source"],
        )?;
        let restarts = IntCounterVec::new(
            Opts::new("bulkhead_worker_restarts_total", "Times that a worker was replaced."),
            &["source"],
        )?;
        let connections =
            IntGauge::new("bulkhead_connections", "Open connections, by HTTP and the socket.")?;
        connections.set(front.connections.count() as i64);
        for source in current.sources_of(caller) {
            let is_up = source.recent_problem().await.is_none();
            up.with_label_values(&[&source.settings.name]).set(is_up.into());
            restarts.with_label_values(&[&source.settings.name]).inc_by(source.restarts());
        }
        let mut families = [
            self.calls.collect(),
            self.denials.collect(),
            up.collect(),
            restarts.collect(),
            connections.collect(),
        ]
        .concat();
        families.retain_mut(|family| {
            let is_hidden = |label: &prometheus::proto::LabelPair| {
                label.name() == "source"
                    && !label.value().is_empty()
                    && !caller.sees_source(label.value())
            };
            family.mut_metric().retain(|series| !series.get_label().iter().any(is_hidden));
            !family.get_metric().is_empty()
        });
        TextEncoder::new().encode_to_string(&families)
    }

    pub fn by_tool(&self) -> BTreeMap<String, ToolFigures> {
        let mut tools = BTreeMap::<_, ToolFigures>::new();
        for series in self.calls.collect().iter().flat_map(|family| family.get_metric()) {
            let [outcome, _, tool] = series.get_label() else { continue };
            let (figures, times) =
                (tools.entry(tool.value().to_owned()).or_default(), series.get_histogram());
            *figures.calls.entry(outcome.value().to_owned()).or_default() +=
                times.get_sample_count();
            figures.seconds += times.get_sample_sum();
        }
        tools
    }
}
