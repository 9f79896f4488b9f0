//! A plan for people to read: in a preview, and as the script that its job leaves.

use super::plan::{Plan, Step, tftp_name};
use super::usb::BootMode;

impl Plan {
    pub fn in_words(&self) -> Vec<String> {
        let words = |step: &Step| match step {
            Step::Fetch(image) => format!("fetch {} and check it", self.images[*image].uri),
            Step::Site { program, .. }
            | Step::BootMode(BootMode { program, .. })
            | Step::Uuu { program, .. } => format!("run {}", program.quoted()),
            Step::StopUBoot { cycles_power: true } => "cycle the power, and stop U-Boot".to_owned(),
            Step::StopUBoot { .. } => "stop U-Boot".to_owned(),
            Step::Command(command) | Step::Leave(command) => format!("in U-Boot: {command}"),
            Step::Offer(role) => {
                format!("load {} over TFTP, and check its CRC", tftp_name(&self.board, role))
            }
            Step::Write { role, select, offset } => {
                format!("write {role} at byte {offset} of `{select}`, read it back and compare")
            }
        };
        self.steps.iter().map(words).collect()
    }

    /// What happens on the host as commands, and what happens on the board as comments.
    pub fn script(&self) -> String {
        let line = |(step, words): (&Step, String)| match step {
            Step::Fetch(image) => {
                let image = &self.images[*image];
                let check = image
                    .sha256
                    .as_ref()
                    .map(|digest| format!("\necho '{digest}  {}' | sha256sum -c", image.role));
                let unpack = image.decompressor().map(|program| {
                    format!("\n{} <{1} >{1}.new && mv {1}.new {1}", program.quoted(), image.role)
                });
                format!(
                    "{} >{}{}{}",
                    image.fetch_program().quoted(),
                    image.role,
                    check.unwrap_or_default(),
                    unpack.unwrap_or_default()
                )
            }
            Step::Site { program, input: Some(role) } => format!("{} <{role}", program.quoted()),
            Step::Site { program, .. }
            | Step::BootMode(BootMode { program, .. })
            | Step::Uuu { program, .. } => program.quoted(),
            _ => format!("# {}", words.replace('\n', " ")),
        };
        let lines = Vec::from_iter(self.steps.iter().zip(self.in_words()).map(line));
        format!(
            "#!/bin/sh\n# A {} deploy to {}. Bulkhead ran these steps itself.\nset -eu\n{}\n",
            self.method,
            self.board,
            lines.join("\n")
        )
    }
}
