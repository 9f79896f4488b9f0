//! Reads the output of `labgrid-client show`.

use regex_lite::Regex;

pub struct Shown(pub String);

pub struct SerialPort {
    pub name: String,
    pub path: String,
    pub address: Option<(String, u16)>,
}

impl Shown {
    /// The last such line of the head, because a comment comes before it and anyone can set that.
    pub fn owner(&self) -> Option<&str> {
        self.0
            .lines()
            .rev()
            .find_map(|line| line.strip_prefix("  acquired: "))
            .map(str::trim)
            .filter(|owner| *owner != "None")
    }

    pub fn serial_ports(&self) -> Vec<SerialPort> {
        let field = |text: &str, pattern: &str| {
            Some(Regex::new(pattern).ok()?.captures(text)?[1].to_owned())
        };
        let port = |block: &str| {
            let address = field(block, r"'host': '([\w.:-]+)'")
                .zip(field(block, r"'port': (\d+)").and_then(|port| port.parse().ok()));
            Some(SerialPort {
                name: field(block, r"^'([^']+)'")?,
                path: field(block, r"^[^\n]*\((\S*/NetworkSerialPort/\S*)\)")?,
                address,
            })
        };
        let after_owner = self.0.rsplit("\n  acquired: ").next().unwrap_or_default();
        after_owner.split("\nAcquired resource ").skip(1).filter_map(port).collect()
    }
}
