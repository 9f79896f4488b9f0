//! What a board prints, and what the farm's programs do.

use std::sync::LazyLock;

use bulkhead_lab::parsers::{Output, Shown, Telnet, earliest_match};
use regex_lite::Regex;

const START: u64 = 1000;
const TELNET_ESCAPE: u8 = 255;

static PATTERNS: LazyLock<[Regex; 2]> =
    LazyLock::new(|| ["=> ", r"RC1=(-?\d+)\s"].map(|pattern| Regex::new(pattern).unwrap()));

pub fn check(input: &[u8]) {
    let received = |wire: &[u8]| {
        let mut telnet = Telnet::Data;
        Vec::from_iter(wire.iter().copied().filter(|byte| telnet.passes(*byte)))
    };
    let escaped =
        input.iter().flat_map(|byte| vec![*byte; 1 + usize::from(*byte == TELNET_ESCAPE)]);
    assert_eq!(received(&Vec::from_iter(escaped)), input);

    let output = received(input);
    if let Some(found) = earliest_match(&*PATTERNS, START, &output) {
        assert!(output[..(found.end - START) as usize].ends_with(found.groups[0].as_bytes()));
    }

    let text = String::from_utf8_lossy(input).into_owned();
    Shown(text.clone()).serial_ports();
    // Anyone can set a board's comment, and it must not name another owner or add a console.
    let shown = Shown(format!("Place 'a':\n  comment: {text}\n  acquired: me\n"));
    assert_eq!((shown.owner(), shown.serial_ports().len()), (Some("me"), 0));
    assert!(Output { status: 1, stdout: String::new(), stderr: text }.last_words().len() < 1300);
}
