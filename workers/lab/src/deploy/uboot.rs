//! Drives U-Boot on the console. Every command's return code is checked, and no caller's text is in
//! any of them but a checked name, address or path.

use std::fs::{File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use bulkhead_ipc::Error;
use regex_lite::{Regex, escape};

use super::images::cannot_copy;
use super::plan::{Plan, tftp_name};
use crate::console::search::Match;
use crate::console::{self, Console};
use crate::jobs::{Job, Storage};
use crate::settings::{BLOCK_BYTES, Board};
use crate::{Lab, commands};

/// A boot that has not failed by now is taken to have started.
const BOOT_TIME: Duration = Duration::from_secs(5);

pub struct UBoot<'a> {
    lab: &'a Lab,
    job: &'a Job,
    name: &'a str,
    board: &'a Board,
    console: Arc<Console>,
    commands_sent: u32,
}

/// A file on the TFTP server.
struct Offered {
    bytes: u64,
    crc: u32,
}

struct Removed(PathBuf);

impl Drop for Removed {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.0);
    }
}

fn failed(message: String) -> Error {
    Error::upstream(
        message,
        "job_log has the console's output. The board is still yours; deploy again when the cause \
         is gone.",
    )
}

impl<'a> UBoot<'a> {
    /// `booting_from` is the console offset of a boot that has begun already.
    pub async fn stop(
        lab: &'a Lab,
        job: &'a Job,
        plan: &'a Plan,
        booting_from: Option<u64>,
    ) -> Result<Self, Error> {
        let (name, caller) = (plan.board.as_str(), job.record.borrow().caller.clone());
        let console = console::attach(lab, name, &caller, None).await?;
        let mut uboot =
            Self { lab, job, name, board: lab.settings.board(name), console, commands_sent: 0 };
        let offset = booting_from.unwrap_or(uboot.console.end());
        let restart = async {
            match booting_from {
                Some(_) => Ok(()),
                None if uboot.board.bench && uboot.board.power_command.is_empty() => {
                    uboot.console.send("\x03reset\r").await
                }
                None => commands::power(lab, name, &caller, "cycle")
                    .await?
                    .success("the power cycle")
                    .map(drop),
            }
        };
        // Together, because the countdown may be over before the power command has exited.
        let interrupt = async {
            let countdown = uboot
                .wait_for(offset, &[&escape(&uboot.board.autoboot_text)], "its autoboot message")
                .await?;
            uboot.console.send(" ").await?;
            uboot.wait_for(countdown.end, &[&escape(&uboot.board.prompt)], "its prompt").await
        };
        tokio::try_join!(restart, interrupt)?;
        uboot.command("true").await?;
        Ok(uboot)
    }

    async fn look_for(
        &self,
        offset: u64,
        patterns: &[&str],
        time: Duration,
    ) -> Result<Option<Match>, Error> {
        let patterns = patterns
            .iter()
            .map(|pattern| Regex::new(pattern))
            .collect::<Result<Vec<_>, _>>()
            .map_err(Error::internal)?;
        let found = self.console.expect(offset, &patterns, time).await?;
        self.job.log(&self.said(offset, found.as_ref().map_or(u64::MAX, |found| found.end)));
        Ok(found)
    }

    async fn wait_for(&self, offset: u64, patterns: &[&str], what: &str) -> Result<Match, Error> {
        let seconds = self.board.command_seconds;
        let found = self.look_for(offset, patterns, Duration::from_secs(seconds)).await?;
        found.ok_or_else(|| {
            failed(format!(
                "U-Boot did not show {what} within {seconds} s; the board may have lost power"
            ))
        })
    }

    fn said(&self, from: u64, to: u64) -> String {
        String::from_utf8_lossy(&self.console.read(from, (to - from) as usize).1).replace('\r', "")
    }

    /// Sends a command so that its return code follows it. Returns the offset and that pattern.
    async fn begin(&mut self, command: &str) -> Result<(u64, String), Error> {
        self.commands_sent += 1;
        let offset = self.console.end();
        self.console.send(&format!("{command}; echo RC{}=$?\r", self.commands_sent)).await?;
        Ok((
            offset,
            format!(r"RC{}=(-?\d+)\s[\s\S]*?{}", self.commands_sent, escape(&self.board.prompt)),
        ))
    }

    pub async fn command(&mut self, command: &str) -> Result<String, Error> {
        let (offset, ending) = self.begin(command).await?;
        let found = self
            .wait_for(
                offset,
                &[&ending, &escape(&self.board.autoboot_text)],
                &format!("the end of `{command}`"),
            )
            .await?;
        let said = self.said(offset, found.end);
        match (found.pattern, found.groups.get(1).map(String::as_str)) {
            (0, Some("0")) => Ok(said),
            (0, _) => {
                let lines =
                    Vec::from_iter(said.lines().skip(1).filter(|line| !line.trim().is_empty()));
                Err(failed(format!(
                    "`{command}` failed: {:.300}",
                    lines[lines.len().saturating_sub(5)..].join(" | ")
                )))
            }
            _ => Err(failed(format!("the board restarted during `{command}`"))),
        }
    }

    pub async fn leave(&mut self, command: &str) -> Result<(), Error> {
        let (offset, ending) = self.begin(command).await?;
        let signs = [&*ending, "Starting kernel", "resetting"];
        let time = if command == "reset" {
            BOOT_TIME
        } else {
            Duration::from_secs(self.board.command_seconds)
        };
        match self.look_for(offset, &signs, time).await? {
            Some(Match { pattern: 0, groups, .. }) if groups[1] != "0" => {
                Err(failed(format!("`{command}` came back to the prompt with an error")))
            }
            None if command != "reset" => {
                Err(failed(format!("`{command}` neither ended nor started a kernel")))
            }
            _ => Ok(()),
        }
    }

    /// Copies up to `most` bytes of `image` to the TFTP server, padded to a multiple of `unit`.
    async fn publish(
        &self,
        image: &File,
        name: &str,
        most: u64,
        unit: u64,
    ) -> Result<(Offered, PathBuf), Error> {
        let path = self.lab.settings.tftp_root.clone().unwrap_or_default().join(name);
        let (mut image, target) =
            (image.try_clone().map_err(cannot_copy)?.take(most), path.clone());
        let copy = move || -> io::Result<Offered> {
            // Anew, so that no link at this name is followed.
            let _ = std::fs::remove_file(&target);
            let mut file = File::create_new(&target)?;
            file.set_permissions(Permissions::from_mode(0o644))?;
            let (mut crc, mut bytes, mut buffer) = (crc32fast::Hasher::new(), 0, Vec::new());
            while (&mut image).take(1 << 20).read_to_end(&mut buffer)? > 0 {
                buffer.resize(buffer.len().next_multiple_of(unit as usize), 0);
                crc.update(&buffer);
                file.write_all(&buffer)?;
                bytes += std::mem::take(&mut buffer).len() as u64;
            }
            Ok(Offered { bytes, crc: crc.finalize() })
        };
        Ok((
            tokio::task::spawn_blocking(copy)
                .await
                .map_err(Error::internal)?
                .map_err(cannot_copy)?,
            path,
        ))
    }

    async fn load(&mut self, name: &str, file: &Offered) -> Result<(), Error> {
        self.command(&format!("tftpboot {} {name}", self.board.load_address)).await?;
        self.compare(file, "what TFTP loaded").await
    }

    async fn compare(&mut self, Offered { bytes, crc }: &Offered, what: &str) -> Result<(), Error> {
        match self
            .command(&format!("crc32 {} {bytes:#x}", self.board.load_address))
            .await?
            .contains(&format!("==> {crc:08x}"))
        {
            true => Ok(()),
            false => Err(failed(format!("{what} does not have the image's CRC, {crc:08x}"))),
        }
    }

    pub async fn offer(&mut self, role: &str, image: &Path) -> Result<(), Error> {
        let name = tftp_name(self.name, role);
        let (file, _) =
            self.publish(&File::open(image).map_err(cannot_copy)?, &name, u64::MAX, 1).await?;
        self.load(&name, &file).await
    }

    /// In parts, since an image may be larger than the board's memory.
    pub async fn write(
        &mut self,
        image: &Path,
        select: &str,
        mut offset: u64,
    ) -> Result<(), Error> {
        let (image, name) = (File::open(image).map_err(cannot_copy)?, tftp_name(self.name, "part"));
        let (interface, address) =
            (select.split(' ').next().unwrap_or_default(), &self.board.load_address);
        self.command(select).await?;
        loop {
            let (part, path) =
                self.publish(&image, &name, self.board.chunk_bytes, BLOCK_BYTES).await?;
            let _removed = Removed(path);
            if part.bytes == 0 {
                return Ok(());
            }
            self.load(&name, &part).await?;
            let blocks =
                format!("{address} {:#x} {:#x}", offset / BLOCK_BYTES, part.bytes / BLOCK_BYTES);
            self.job.update(|record| record.storage = Storage::PartlyWritten)?;
            self.command(&format!("{interface} write {blocks}")).await?;
            // Or a read that did nothing would pass.
            self.command(&format!("mw.b {address} 0xa5 {:#x}", part.bytes)).await?;
            self.command(&format!("{interface} read {blocks}")).await?;
            self.compare(&part, "what was read back").await?;
            offset += part.bytes;
        }
    }
}
