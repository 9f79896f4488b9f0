//! `status` beside fc-mcp's, on the same farm.

use std::process::Command;

use serde_json::json;

use crate::load::{self, Exchange};
use crate::support::*;
use crate::{header, row};

pub fn status() {
    let farm = ["FC_SERVER", "LG_COORDINATOR", "PATH"]
        .map(|name| (name, std::env::var(name).expect("run this through make bench-farm")));
    let site = Site::new();
    let mut ours = Session::spawn(site.command(&["serve"]).envs(farm.clone())).initialized();
    let mut theirs = Command::new(tool("fc-mcp/bin/fc-mcp"));
    let mut theirs =
        Session::spawn(theirs.env("HOME", site.path("")).env("FASTMCP_CHECK_FOR_UPDATES", "off"))
            .initialized();
    let arguments =
        json!({ "fc_server": farm[0].1, "lg_coordinator": farm[1].1, "resource_id": "qemu-02" });
    let workload = |n| {
        Exchange::call(
            n,
            "status",
            arguments.clone(),
            vec![("qemu-01".to_owned(), 0), ("idle".to_owned(), 1)],
        )
        .at_least()
    };
    let figures = load::compare(
        load::ROUND,
        &mut [&mut |time| load::over_stream(&mut ours, time, &workload), &mut |time| {
            load::over_stream(&mut theirs, time, &workload)
        }],
    );
    header(&["Median, on stdio", "Bulkhead", "fc-mcp", "Lead"]);
    let (ours, theirs) = (figures[0].median_ms, figures[1].median_ms);
    row(&[
        &"status",
        &format!("{ours:.1} ms"),
        &format!("{theirs:.0} ms"),
        &format!("{:.0}x", theirs / ours),
    ]);
}
