//! A configuration together with its running workers. Two settings share the workers that they
//! have in common, and a worker ends when the last setting that has it is dropped.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::Result;
use bulkhead_ipc::WorkerRole;

use super::children::Programs;
use super::front_process::FrontProcess;
use super::keeper::{Keeper, Place};
use crate::config::{Config, Source};
use crate::control::{Settings, SourceId, ToFront};

pub struct Setting {
    pub config: Config,
    keepers: Vec<Arc<Keeper>>,
}

impl Setting {
    /// Returns once each new worker has accepted its settings and confined itself.
    pub fn start(
        config: Config,
        earlier: Option<&Self>,
        programs: &Programs,
        front: &Arc<FrontProcess>,
    ) -> Result<Self> {
        let (mut keepers, mut verdicts) = (Vec::new(), Vec::new());
        let mut start_all = || -> Result<()> {
            for source in &config.sources {
                let unchanged = earlier.into_iter().flat_map(|earlier| earlier.keepers_for(source));
                let unchanged = Vec::from_iter(unchanged.cloned());
                if unchanged.len() == source.worker_roles().len() {
                    keepers.extend(unchanged);
                    continue;
                }
                let explain = |fault| source.explain(fault, &config.document);
                let place = match &source.socket {
                    Some(socket) => Place::Service(socket.clone()),
                    None => {
                        Place::Program(programs.worker(&source.settings.kind).map_err(explain)?)
                    }
                };
                let id = next_source_id();
                for role in source.worker_roles() {
                    let (keeper, verdict) =
                        Keeper::start(id, source, *role, place.clone(), &config, front);
                    keepers.push(Arc::new(keeper));
                    verdicts.push((verdict, explain));
                }
            }
            verdicts
                .drain(..)
                .try_for_each(|(verdict, explain)| Ok(verdict.wait()?.map_err(explain)?))
        };
        if let Err(why) = start_all() {
            keepers.into_iter().filter_map(Arc::into_inner).for_each(|keeper| keeper.abandon());
            return Err(why);
        }
        drop(verdicts);
        Ok(Self { config, keepers })
    }

    fn keepers_for(&self, source: &Source) -> impl Iterator<Item = &Arc<Keeper>> {
        self.keepers.iter().filter(move |keeper| keeper.is_current_for(source))
    }

    pub fn for_front(&self, is_trial: bool, has_socket: bool) -> ToFront {
        ToFront::Configure(Box::new(Settings {
            is_trial,
            has_socket,
            logs_usage: self.config.usage.folder.is_some() && !is_trial,
            http: self.config.listen.http.clone(),
            limits: self.config.limits.clone(),
            policy: self.config.policy.clone(),
            sources: self
                .keepers
                .iter()
                .filter(|keeper| keeper.role != WorkerRole::Committer)
                .map(|keeper| (keeper.id, keeper.source().settings.clone()))
                .collect(),
        }))
    }

    pub fn restart(&self, id: SourceId, role: WorkerRole, start: u64) {
        self.keepers
            .iter()
            .filter(|keeper| keeper.id == id && keeper.role == role)
            .for_each(|keeper| keeper.restart(Some(start)));
    }

    /// For a new front. Other workers see the old one go by themselves.
    pub fn relink_services(&self) {
        self.keepers
            .iter()
            .filter(|keeper| keeper.source().socket.is_some())
            .for_each(|keeper| keeper.restart(None));
    }

    pub fn retire(&self) {
        self.keepers.iter().for_each(|keeper| keeper.retire());
    }

    /// Each worker of its own gets time to answer its last calls.
    pub fn retire_in_background(self) {
        for keeper in self.keepers.into_iter().filter_map(Arc::into_inner) {
            keeper.retire();
            std::thread::spawn(move || keeper.await_last_calls());
        }
    }
}

fn next_source_id() -> SourceId {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Ordering::Relaxed)
}
