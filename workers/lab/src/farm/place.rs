//! One board of the farm, as one caller, through labgrid's client. Its exit codes prove little, so
//! a lock is believed only when `show` has it.

use bulkhead_ipc::Error;

use super::{Instance, Shown, down};
use crate::runner::{Output, Program};
use crate::{Lab, names};

pub struct Place<'a> {
    lab: &'a Lab,
    pub board: &'a str,
    user: String,
    instance: Instance,
}

impl<'a> Place<'a> {
    /// `None` for a bench board.
    pub async fn find(lab: &'a Lab, board: &'a str, caller: &str) -> Result<Option<Self>, Error> {
        let user = names::caller(caller)?;
        Ok(super::board(lab, board, "").await?.1.map(|instance| Self {
            lab,
            board,
            user,
            instance,
        }))
    }

    pub fn owner_name(&self) -> String {
        format!("{}/{}", self.lab.settings.farm_identity.as_deref().unwrap_or_default(), self.user)
    }

    /// Gives a program this farm and this caller's identity.
    pub fn enlist(&self, mut program: Program) -> Program {
        let host = self.lab.settings.farm_identity.as_deref().unwrap_or_default();
        let Instance { fc_server, lg_coordinator, .. } = &self.instance;
        let environment = [
            ("FC_SERVER", &**fc_server),
            ("LG_COORDINATOR", lg_coordinator),
            ("LG_HOSTNAME", host),
            ("LG_USERNAME", &self.user),
            ("LG_PLACE", self.board),
            ("USER", &self.user),
            ("FC_DISABLE_INFO", "1"),
        ];
        program
            .environment
            .extend(environment.map(|(name, value)| (name.to_owned(), value.to_owned())));
        program
    }

    pub fn command(&self, client: &str, arguments: &[&str]) -> Program {
        self.enlist(Program::new([&[client, "-p", self.board], arguments].concat()))
    }

    pub async fn run(&self, program: &Program) -> Result<Output, Error> {
        match self.lab.helper.run(program).await? {
            output
                if output.status != 0
                    && output.stderr.contains("Could not connect to coordinator") =>
            {
                Err(down(&self.instance.lg_coordinator, &output))
            }
            output => Ok(output),
        }
    }

    pub async fn labgrid(&self, arguments: &[&str]) -> Result<String, Error> {
        self.run(&self.command("labgrid-client", arguments))
            .await?
            .success(&format!("labgrid's {}", arguments[0]))
    }

    pub async fn show(&self) -> Result<Shown, Error> {
        self.labgrid(&["show"]).await.map(Shown)
    }

    /// What `show` says, if it says that this caller has the board.
    pub async fn confirm(&self) -> Result<Shown, Error> {
        let shown = self.show().await?;
        if shown.owner() == Some(&self.owner_name()) {
            return Ok(shown);
        }
        let message = format!(
            "the farm says that {} is held by {}",
            self.board,
            shown.owner().unwrap_or("nobody")
        );
        Err(Error::denied(message, "Unlock it here, and lock it again."))
    }

    /// A reservation that is left behind blocks the board for over a minute.
    pub async fn cancel_reservations(&self) -> Result<(), Error> {
        let (owner, filter) =
            (format!("owner: {}", self.owner_name()), format!("main: name={}", self.board));
        for reservation in self.labgrid(&["reservations"]).await?.split("Reservation '").skip(1) {
            let has = |wanted: &str| reservation.lines().any(|line| line.trim() == wanted);
            if let Some((token, _)) =
                reservation.split_once('\'').filter(|_| has(&owner) && has(&filter))
            {
                self.labgrid(&["cancel-reservation", names::word("the token", token)?]).await?;
            }
        }
        Ok(())
    }
}
