//! Counts of calls. Labels come from the catalogue and the closed set of codes, never from a client.

use std::collections::BTreeMap;
use std::time::Duration;

use bulkhead_ipc::Code;
use prometheus::core::Collector;
use prometheus::{HistogramOpts, HistogramVec};
use serde::Serialize;

use super::catalogue::Entry;

const BUCKETS: [f64; 12] =
    [0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1.0, 5.0, 30.0];

pub struct Metrics {
    calls: HistogramVec,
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
        Ok(Self {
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
