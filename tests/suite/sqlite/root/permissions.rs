//! Bulkhead runs as uid 0 with no capability, and so has only what the files' modes give it.

use serde_json::json;

use super::*;
use crate::sqlite::{MODES, site_in};
use crate::{ENDLESS, SMALL};

const COUNT: &str = "SELECT count(*) FROM t";
const INSERT: &str = "INSERT INTO t VALUES (0)";

fn private_site(mode: &str, settings: &str) -> Site {
    let site = site_in(mode, SMALL, settings);
    as_root(
        &site,
        &format!("chown -R {OWNER}:{OWNER} data; chmod 750 data; chmod 640 data/app.db"),
    );
    site
}

fn owner_writes(site: &Site) {
    assert_eq!(Shell::open(site).run(&format!("{INSERT};")), "");
}

#[test]
#[ignore = "needs root: make test-root"]
fn reading_makes_no_sidecar_even_where_it_could() {
    let site = private_site("wal", "");
    as_root(&site, "chmod 777 data; chmod 644 data/app.db");
    let mut agent = site.stdio();
    for rows in 3..8 {
        assert_eq!(agent.rows(COUNT), json!([[rows]]));
        owner_writes(&site);
        assert_eq!(site.files("data"), ["app.db"]);
    }
}

#[test]
#[ignore = "needs root: make test-root"]
fn the_hint_works_across_restarts_of_the_owner_and_opens_nothing_to_others() {
    for (mode, writes) in [("wal", "off"), ("wal", "confirm"), ("delete", "confirm")] {
        let site = private_site(mode, &format!("writes = '{writes}'"));
        let ended_grant = format!("setfacl -m u:{}:rw data/app.db", OWNER + 1);
        as_root(&site, &format!("{ended_grant}; chmod 755 data; chmod 600 data/app.db"));
        let mut agent = site.stdio();
        follow_hint(&site, &agent.refused_sql(COUNT, "unavailable"));
        for _ in 0..3 {
            let mut owner = Shell::open(&site);
            assert_eq!(owner.run(&format!("{INSERT};")), "");
            if writes != "off" {
                agent.commit(INSERT);
            }
            assert_eq!(agent.rows(COUNT)[0][0].to_string(), owner.run(&format!("{COUNT};")));
            let mut colleague = Command::new("sh");
            colleague
                .args(["-c", "cat data/*"])
                .uid(OWNER + 1)
                .gid(OWNER)
                .current_dir(site.path(""));
            assert_eq!(Output::of(&mut colleague).stdout, "");
        }
        Output::of(&mut as_owner(&site, "mkdir later && touch later/file")).ok();
    }
}

#[test]
#[ignore = "needs root: make test-root"]
fn a_grant_that_is_taken_back_ends_at_once() {
    for mode in MODES {
        let site = private_site(mode, "");
        let mut agent = site.stdio();
        follow_hint(&site, &agent.refused_sql(COUNT, "unavailable"));
        assert_eq!(agent.rows(COUNT), json!([[3]]));
        as_root(&site, "setfacl -b data/app.db");
        for _ in 0..2 {
            assert_has(agent.refused_sql(COUNT, "unavailable"), "permission denied");
        }
    }
}

#[test]
#[ignore = "needs root: make test-root"]
fn a_sidecar_that_cannot_be_read_gets_the_hint_too() {
    let site = private_site("wal", "");
    as_root(&site, "setfacl -m u:0:x data; setfacl -m u:0:r data/app.db");
    let (mut agent, mut owner) = (site.stdio(), Shell::open(&site));
    owner.run(&format!("{INSERT};"));
    follow_hint(&site, &agent.refused_sql(COUNT, "unavailable"));
    assert_eq!(agent.rows(COUNT), json!([[4]]));
}

#[test]
#[ignore = "needs root: make test-root"]
fn the_owner_can_use_what_a_killed_bulkhead_leaves() {
    for mode in MODES {
        let site = private_site(mode, "writes = 'confirm'\ncommit_seconds = 100");
        // Less than the hint gives: with no default ACL, a new file inherits nothing.
        as_root(&site, "setfacl -m u:0:rwx data; setfacl -m u:0:rw data/app.db");
        let mut agent = site.stdio();
        agent.preview(INSERT);
        assert_eq!(site.files("data"), ["app.db"]);

        let large = "INSERT INTO t SELECT zeroblob(1000000) FROM generate_series(1, 80)";
        let statements = [large.to_owned(), format!("INSERT INTO t {ENDLESS}")];
        agent.begin_call("sql_execute", json!({ "statement": statements, "confirm": true }));
        wait_until("it writes", || !as_root(&site, "find data -size +5M").is_empty());
        let family = agent.process().family();
        agent.process().kill();
        wait_until("all have died", || family.iter().all(|process| !process.is_alive()));
        assert!(site.files("data").len() > 1);

        let said = Shell::open(&site).run(&format!("{INSERT}; {COUNT}; PRAGMA integrity_check;"));
        assert_eq!(said, "4\nok");
        assert_eq!(site.files("data"), ["app.db"]);
    }
}

#[test]
#[ignore = "needs root: make test-root"]
fn a_write_that_could_shut_the_owner_out_is_refused_with_a_fix() {
    let site = private_site("delete", "writes = 'confirm'");
    as_root(&site, "chmod 1777 data; chmod 666 data/app.db");
    let mut agent = site.stdio();
    let error = agent.refused_commit(INSERT, "unavailable");
    assert_has(&error, "sticky");
    follow_hint(&site, &error);
    agent.commit(INSERT);
}

/// Bulkhead in a mount namespace, with the database on a file system that `mount` makes. Returns
/// also how to reach its folder.
fn on_own_disk(site: &Site, mount: &str, then: &str) -> (Session, String) {
    let script = format!(
        "cp -a data/app.db .; mount {mount} none data; cp -a app.db data; {then}
         exec \"$0\" serve --config bulkhead.toml"
    );
    let mut command = Command::new("unshare");
    command.args(["-m", "sh", "-ec", &script]).arg(executable("bulkhead"));
    command.current_dir(site.path("")).env("XDG_STATE_HOME", site.path("state"));
    let agent = Session::spawn(&mut command).initialized();
    let folder = format!("/proc/{}/cwd/data", agent.process().0);
    (agent, folder)
}

#[test]
#[ignore = "needs root: make test-root"]
fn without_acls_a_write_needs_a_mode_that_serves_the_owner() {
    let site = private_site("wal", "writes = 'confirm'");
    let (mut agent, folder) =
        on_own_disk(&site, "-t ramfs", "chmod 777 data; chgrp 0 data/*; chmod 660 data/*");
    assert_has(agent.refused_commit(INSERT, "unavailable"), "no ACLs");
    as_root(&site, &format!("chmod 666 {folder}/app.db"));
    agent.commit(INSERT);
    assert_eq!(agent.rows(COUNT), json!([[4]]));
}

#[test]
#[ignore = "needs root: make test-root"]
fn a_full_disk_is_named_leaves_no_sidecar_and_stops_no_read() {
    for mode in MODES {
        let site = site_in(mode, SMALL, "writes = 'confirm'");
        let (mut agent, folder) = on_own_disk(&site, "-t tmpfs -o size=1m", "");
        let is_unharmed = |agent: &mut Session| {
            assert_eq!(as_root(&site, &format!("ls -A {folder} | grep app")), "app.db\n");
            assert_eq!(agent.rows(COUNT), json!([[3]]));
        };
        let large = "INSERT INTO t VALUES (zeroblob(2000000))";
        assert_has(agent.refused_commit(large, "unavailable"), "disk is full");
        is_unharmed(&mut agent);

        as_root(&site, &format!("! cat /dev/zero >{folder}/ballast 2>/dev/null"));
        for flag in ["dry_run", "confirm"] {
            let write = with(flag, &json!({ "statement": INSERT }));
            assert_has(agent.refusal("sql_execute", write, "unavailable"), "disk is full");
            is_unharmed(&mut agent);
        }
        // As an owner leaves them that has tried to open it now.
        as_root(&site, &format!("touch {folder}/app.db-wal {folder}/app.db-shm"));
        assert_eq!(agent.rows(COUNT), json!([[3]]));
        as_root(&site, &format!("rm {folder}/ballast"));
        agent.commit(INSERT);
    }
}
