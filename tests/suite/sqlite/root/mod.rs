use std::os::unix::process::CommandExt;
use std::process::Command;

use serde_json::json;

use crate::SMALL;
use crate::support::*;

#[test]
#[ignore = "needs root: make test-root"]
fn an_owner_with_another_uid_goes_on_writing() {
    let site = Site::with_database(&format!("PRAGMA journal_mode = wal; {SMALL}"), "");
    Output::of(Command::new("chown").args(["-R", "4242"]).arg(site.path("data"))).ok();
    // Bulkhead could make sidecars here, which the owner then could not write.
    Output::of(Command::new("chmod").arg("777").arg(site.path("data"))).ok();
    let mut agent = site.stdio();
    for rows in 3..8 {
        assert_eq!(agent.rows("SELECT count(*) FROM t"), json!([[rows]]));
        let mut owner = Command::new("sqlite3");
        Output::of(
            owner.uid(4242).gid(4242).arg(site.path("data/app.db")).arg("INSERT INTO t VALUES (0)"),
        )
        .ok();
        assert_eq!(site.files("data"), ["app.db"]);
    }
}
