//! Runs a plan, keeping the job's record true at each step.

use std::os::fd::AsFd;
use std::path::Path;

use bulkhead_ipc::Error;
use serde_json::json;

use super::images::cannot_copy;
use super::plan::{Plan, Step};
use super::uboot::UBoot;
use super::usb;
use crate::farm::Place;
use crate::jobs::{Job, Storage};
use crate::{Lab, console};

pub async fn run(lab: &Lab, job: &Job, plan: &Plan) -> Result<(), Error> {
    // One folder for each board, so that what a crash leaves is cleared by the next job.
    let folder = lab.settings.state_folder.join("images").join(&plan.board);
    let _ = std::fs::remove_dir_all(&folder);
    std::fs::create_dir_all(&folder).map_err(cannot_copy)?;
    let outcome = job.stop.limit(run_steps(lab, job, plan, &folder)).await.flatten();
    if let Some(console) = lab.consoles.get(&plan.board, None).filter(|_| outcome.is_err()) {
        let has_begun = plan
            .steps
            .iter()
            .take(job.record.borrow().steps_done)
            .any(|step| matches!(step, Step::StopUBoot { .. }));
        // Ctrl-C ends a transfer, and drops half a line.
        let _ = tokio::time::timeout(
            std::time::Duration::from_secs(1),
            console.send(if has_begun { "\x03" } else { "" }),
        )
        .await;
    }
    let _ = std::fs::remove_dir_all(&folder);
    outcome
}

async fn run_steps(lab: &Lab, job: &Job, plan: &Plan, folder: &Path) -> Result<(), Error> {
    let caller = job.record.borrow().caller.clone();
    let place = Place::find(lab, &plan.board, &caller).await?;
    let last_write = plan.steps.iter().rposition(Step::writes_storage);
    let (mut uboot, mut console_offset) = (None, 0);
    for (at, (step, words)) in plan.steps.iter().zip(plan.in_words()).enumerate() {
        job.log(&format!("== {words}"));
        // Someone may have taken the board away at the farm.
        if let Some(place) = place.as_ref().filter(|_| {
            !matches!(
                step,
                Step::Fetch(_)
                    | Step::Command(_)
                    | Step::Offer(_)
                    | Step::Leave(_)
                    | Step::StopUBoot { cycles_power: false }
            )
        }) {
            place.confirm().await?;
        }
        // A write through U-Boot says so itself, once its first part has loaded.
        if step.writes_storage() && !matches!(step, Step::Write { .. }) {
            job.update(|record| record.storage = Storage::PartlyWritten)?;
        }
        match (step, &mut uboot) {
            (Step::Fetch(image), _) => {
                let image = &plan.images[*image];
                let (bytes, sha256) = image.stage(lab, &caller, &folder.join(image.role)).await?;
                job.update(|record| {
                    _ = record.images.insert(
                        image.role.to_owned(),
                        json!({ "uri": image.uri, "bytes": bytes, "sha256": sha256 }),
                    )
                })?;
            }
            (Step::Site { program, input }, _) => {
                let input = input
                    .map(|role| std::fs::File::open(folder.join(role)))
                    .transpose()
                    .map_err(cannot_copy)?;
                let program =
                    place.as_ref().map_or(program.clone(), |place| place.enlist(program.clone()));
                lab.helper
                    .feed(&program, input.as_ref().map(AsFd::as_fd), |output| {
                        usb::log_lines(output, job)
                    })
                    .await?
                    .1
                    .success(&program.argv[0])?;
            }
            (Step::BootMode(switch), _) => job.log(&switch.run(lab, place.as_ref()).await?),
            (Step::Uuu { program, writes }, _) => {
                if !writes {
                    console_offset = console::attach(lab, &plan.board, &caller, None).await?.end();
                }
                usb::run_uuu(lab, job, program, folder).await?;
            }
            (Step::StopUBoot { cycles_power }, _) => {
                uboot = Some(
                    UBoot::stop(lab, job, plan, (!cycles_power).then_some(console_offset)).await?,
                )
            }
            (Step::Command(command), Some(uboot)) => drop(uboot.command(command).await?),
            (Step::Leave(command), Some(uboot)) => uboot.leave(command).await?,
            (Step::Offer(role), Some(uboot)) => uboot.offer(role, &folder.join(role)).await?,
            (Step::Write { role, select, offset }, Some(uboot)) => {
                uboot.write(&folder.join(role), select, *offset).await?
            }
            (_, None) => return Err(Error::internal("U-Boot has not been stopped")),
        }
        job.update(|record| {
            record.steps_done += 1;
            if Some(at) == last_write {
                record.storage = Storage::Written;
            }
        })?;
    }
    Ok(())
}
