//! uuu and bcu. Both can exit 0 having failed, or hang, so their output is read and they are timed.

use std::path::Path;
use std::time::Duration;

use bulkhead_ipc::Error;
use bulkhead_worker::Stop;
use regex_lite::Regex;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};

use super::ROLES;
use crate::Lab;
use crate::farm::Place;
use crate::jobs::Job;
use crate::runner::{Program, Runner};
use crate::settings::{Board, Settings, unset};

const UUU_TIME: Duration = Duration::from_secs(3600);
const SWITCH_TIME: Duration = Duration::from_secs(120);
const MAX_LOGGED_BYTES: usize = 1 << 20;

/// `script` is one of uuu's built-in ones. Without `-m` it would take any board in download mode.
pub fn uuu(board: &Board, script: &str, roles: &[&str]) -> Result<Program, Error> {
    if board.usb_paths.is_empty() {
        return Err(unset("usb_paths for this board"));
    }
    let paths = board.usb_paths.iter().flat_map(|path| ["-m", path]);
    Ok(Program::new(
        ["uuu", "-v", "-t", "30", "-T", "60"]
            .into_iter()
            .chain(paths)
            .chain(["-b", script])
            .chain(roles.iter().copied()),
    ))
}

fn runner(lab: &Lab) -> Result<&Runner, Error> {
    lab.usb.as_ref().ok_or_else(|| unset("usb_paths or bcu_board"))
}

pub async fn run_uuu(lab: &Lab, job: &Job, program: &Program, images: &Path) -> Result<(), Error> {
    let in_place = |word: &String| {
        if ROLES.contains(&word.as_str()) {
            images.join(word).display().to_string()
        } else {
            word.clone()
        }
    };
    let program = Program::new(program.argv.iter().map(in_place));
    let ran = runner(lab)?.feed(&program, None, |output| log_lines(output, job));
    let (complaint, output) = Stop::after(UUU_TIME).limit(ran).await??;
    match (complaint, output.status) {
        (None, 0) => Ok(()),
        (complaint, _) => {
            let hint = "Check the cable, the boot mode and usb_paths. job_log has uuu's output.";
            Err(Error::upstream(
                format!("uuu failed: {}", complaint.unwrap_or_else(|| output.last_words())),
                hint,
            ))
        }
    }
}

/// Logs a program's output without its colours, and returns its first complaint.
pub async fn log_lines(output: impl AsyncRead + Unpin, job: &Job) -> Result<Option<String>, Error> {
    let colours = Regex::new(r"\x1b\[[0-9;?]*[A-Za-z]").map_err(Error::internal)?;
    let (mut output, mut bytes, mut logged, mut complaint) =
        (BufReader::new(output), Vec::new(), 0, None);
    while (&mut output).take(4096).read_until(b'\n', &mut bytes).await.map_err(Error::internal)? > 0
    {
        let line = colours
            .replace_all(&String::from_utf8_lossy(&std::mem::take(&mut bytes)), "")
            .trim()
            .to_owned();
        logged += line.len() + 1;
        if logged < MAX_LOGGED_BYTES && !line.is_empty() {
            job.log(&line);
        }
        complaint = complaint
            .or(Some(line).filter(|line| line.contains("Error:") || line.contains(">Fail")));
    }
    Ok(complaint)
}

pub struct BootMode {
    pub program: Program,
    is_bcu: bool,
}

impl BootMode {
    pub fn new(settings: &Settings, name: &str, mode: &str) -> Result<Self, Error> {
        let board = settings.board(name);
        match (&board.boot_mode_command[..], &board.bcu_board, &board.bcu_id) {
            ([], Some(model), Some(id)) => Ok(Self {
                program: Program::new([
                    "bcu",
                    "reset",
                    mode,
                    &format!("-board={model}"),
                    &format!("-id={id}"),
                ]),
                is_bcu: true,
            }),
            ([], ..) => Err(unset("bcu_board or boot_mode_command for this board")),
            (command, ..) => Ok(Self {
                program: Program::from_template(command, &[("board", name), ("mode", mode)]),
                is_bcu: false,
            }),
        }
    }

    pub async fn run(&self, lab: &Lab, place: Option<&Place<'_>>) -> Result<String, Error> {
        let (runner, program) = match place {
            _ if self.is_bcu => (runner(lab)?, self.program.clone()),
            Some(place) => (&lab.helper, place.enlist(self.program.clone())),
            None => (&lab.helper, self.program.clone()),
        };
        let mut output = Stop::after(SWITCH_TIME).limit(runner.run(&program)).await??;
        if self.is_bcu && output.status == 0 && !output.stdout.contains("reset successfully") {
            output.status = 1;
        }
        output.success("the boot-mode switch")
    }
}
