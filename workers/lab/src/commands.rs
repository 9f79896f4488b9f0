//! `fc_command` and its kin: a closed list of verbs, each with a closed form for its arguments.

use bulkhead_ipc::{Error, Object, Risk, object};

use crate::farm::Place;
use crate::runner::{Output, Program};
use crate::settings::unset;
use crate::{Lab, Request, console, names};

const RSYNC_OPTIONS: [&str; 6] = ["-r", "-z", "-c", "-n", "--delete", "--dry-run"];

struct Command {
    words: Vec<String>,
    /// Whether it has the run of the board.
    uses_ssh: bool,
}

fn checked(request: Request<'_>) -> Result<Command, Error> {
    let verb = request.text("command").unwrap_or_default();
    let words = match (verb, &request.call.texts("args").unwrap_or_default()[..]) {
        ("show", []) => Vec::new(),
        ("power", [action @ ("on" | "off" | "cycle" | "get")]) => vec![(*action).to_owned()],
        ("io", [action @ ("high" | "low" | "get"), name @ ..]) if name.len() < 2 => [action]
            .into_iter()
            .chain(name)
            .map(|word| names::word("the pin", word).map(String::from))
            .collect::<Result<_, _>>()?,
        // One word, for the board's shell. The space keeps labgrid from taking it for an option.
        ("ssh", words @ [_, ..]) if !words.iter().any(|word| word.contains('\0')) => {
            vec![format!(" {}", words.join(" "))]
        }
        ("scp", [from, to]) => copy(from, to)?,
        ("rsync", [options @ .., from, to])
            if options.iter().all(|option| RSYNC_OPTIONS.contains(option)) =>
        {
            // A link from the board could point anywhere on this host.
            let options = options.iter().chain(&["--no-links", "--no-perms", "--no-times"]);
            copy(from, to)?.into_iter().chain(options.map(|option| (*option).to_owned())).collect()
        }
        _ => {
            let hint = format!(
                "Use: show; power on|off|cycle|get; io high|low|get [NAME]; ssh COMMAND; scp \
                 FROM TO; rsync [{}] FROM TO. \
                 For the console, call console_open.",
                RSYNC_OPTIONS.join(" ")
            );
            return Err(Error::denied("that command, or those arguments, are not allowed", hint));
        }
    };
    Ok(Command {
        words: [vec![verb.to_owned()], words].concat(),
        uses_ssh: ["ssh", "scp", "rsync"].contains(&verb),
    })
}

fn copy(from: &str, to: &str) -> Result<Vec<String>, Error> {
    let (remote, local) = if from.starts_with(':') { (from, to) } else { (to, from) };
    let remote = remote.strip_prefix(':').filter(|_| !local.starts_with('/'));
    let remote = remote.ok_or_else(|| {
        Error::invalid(
            "one side must be on the board, and the other in your work folder",
            "Write the board's as :PATH, and yours as a relative path.",
        )
    })?;
    names::path("the board's path", remote).and(names::path("the local path", local))?;
    Ok(vec![from.to_owned(), to.to_owned()])
}

pub fn show(request: Request<'_>) -> Result<Object, Error> {
    let words = ["labgrid-client", "-p", request.board()?]
        .map(String::from)
        .into_iter()
        .chain(checked(request)?.words);
    Ok(object! {
        "full_command": Program::new(words).quoted(),
        "message": "Nothing was run. fc_command runs it, as you.",
    })
}

pub async fn run(request: Request<'_>, max_risk: Risk) -> Result<Object, Error> {
    let (lab, Command { words, uses_ssh }) = (request.lab, checked(request)?);
    if uses_ssh {
        Risk::Dangerous.check(max_risk, "ssh can do anything to the board")?;
    }
    let (board, user) = (request.free_board()?, names::caller(request.caller())?);
    let words = Vec::from_iter(words.iter().map(String::as_str));
    let output = match words[..] {
        ["power", action] => power(lab, board, request.caller(), action).await?,
        _ => {
            let place = Place::find(lab, board, request.caller())
                .await?
                .ok_or_else(|| unset("farm for this board"))?;
            let mut program = place.command("labgrid-client", &words);
            if uses_ssh {
                let key = lab
                    .settings
                    .ssh_key
                    .as_ref()
                    .map(|_| ("LG_ENV".to_owned(), "{scratch}/ssh.yaml".to_owned()));
                let agent = lab
                    .settings
                    .ssh_agent
                    .as_ref()
                    .map(|socket| ("SSH_AUTH_SOCK".to_owned(), socket.display().to_string()));
                program.environment.extend(key.into_iter().chain(agent));
                program.caller = Some(user.clone());
            }
            place.run(&program).await?
        }
    };
    let last = |text: &str| {
        String::from_utf8_lossy(&text.as_bytes()[text.len().saturating_sub(request.room() / 2)..])
            .into_owned()
    };
    let said = output
        .stdout
        .split_once('\n')
        .filter(|(first, _)| first.starts_with("Selected role "))
        .map_or(&*output.stdout, |(_, rest)| rest);
    let mut result = object! {
        "operation": format!("fc-{}", words[0]),
        "exit_code": output.status,
        "output": last(said),
        "stderr": last(&output.stderr),
        "truncated": said.len().max(output.stderr.len()) > request.room() / 2,
        "executed_by_agent": true,
    };
    result.extend(uses_ssh.then(|| {
        ("work_folder".to_owned(), lab.settings.work_folder.join(user).display().to_string().into())
    }));
    match output.status {
        0 => Ok(result),
        _ => Err(Error {
            details: Box::new(result),
            ..Error::upstream(
                format!("{} failed: {}", words[0], output.last_words()),
                "Read details.output and details.stderr.",
            )
        }),
    }
}

/// The console is attached first, so that nothing of the boot is lost.
pub async fn power(lab: &Lab, board: &str, caller: &str, action: &str) -> Result<Output, Error> {
    if ["on", "cycle"].contains(&action) {
        // A board need not have one.
        let _ = console::attach(lab, board, caller, None).await;
    }
    match (Place::find(lab, board, caller).await?, &lab.settings.board(board).power_command[..]) {
        (Some(place), []) => place.run(&place.command("labgrid-client", &["power", action])).await,
        (None, []) => Err(unset("power_command for this board")),
        (_, command) => {
            lab.helper
                .run(&Program::from_template(command, &[("board", board), ("action", action)]))
                .await
        }
    }
}

/// The farm would let anyone set it.
pub async fn set_comment(request: Request<'_>) -> Result<Object, Error> {
    let (board, comment) = (request.held_board()?, request.text("comment").unwrap_or_default());
    if comment.len() > 200 || comment.contains(char::is_control) {
        return Err(Error::invalid(
            "the comment is not one short line",
            "Use at most 200 bytes, and no control characters.",
        ));
    }
    let place = Place::find(request.lab, board, request.caller())
        .await?
        .ok_or_else(|| unset("farm for this board"))?;
    place.labgrid(&["set-comment", "--", comment]).await?;
    Ok(object! {
        "operation": if comment.is_empty() { "unset_comment" } else { "set_comment" },
        "comment": comment,
    })
}
