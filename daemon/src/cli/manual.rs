//! `bulkhead manual`: what `make install` generates from the command line's definition.

use std::path::PathBuf;

use anyhow::Result;
use clap::{CommandFactory, ValueEnum};
use clap_complete::Shell;

#[derive(clap::Args)]
pub struct Manual {
    folder: PathBuf,
}

impl Manual {
    pub fn run(self) -> Result<()> {
        let mut command = super::Cli::command().disable_help_subcommand(true);
        for shell in Shell::value_variants() {
            clap_complete::generate_to(*shell, &mut command, "bulkhead", &self.folder)?;
        }
        self.write_pages(&command)
    }

    fn write_pages(&self, command: &clap::Command) -> Result<()> {
        clap_mangen::Man::new(command.clone()).section("8").generate_to(&self.folder)?;
        command
            .get_subcommands()
            .filter(|sub| !sub.is_hide_set())
            .try_for_each(|sub| self.write_pages(sub))
    }
}
