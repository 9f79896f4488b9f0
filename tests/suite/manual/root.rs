//! The examples in the manual and the packages. They name paths and users of a real host, which
//! are moved into the test's folder or replaced.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use regex_lite::Regex;

use crate::support::*;

const API: &str =
    "openapi: 3.0.0\npaths: {/alerts: {post: {}}, /silences: {post: {operationId: postSilences}}}";

fn files_in(folder: &str, ending: &str) -> Vec<PathBuf> {
    let paths = fs::read_dir(repository(folder)).unwrap().map(|file| file.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|own| own == ending)).collect()
}

fn on_site(site: &Site, example: &str) -> String {
    let paths = Regex::new(r#""/(srv|opt|run|var|etc|dev)/"#).unwrap();
    let addresses = Regex::new(r#"(base_url|fc_server) = "[^"]*""#).unwrap();
    let users = Regex::new(r#"(user|group) = "(agent|leads|bulkhead|bulkhead-clients)""#).unwrap();
    let example = paths.replace_all(example, format!("\"{}$1/", site.path("").display()));
    let example = addresses.replace_all(&example, r#"$1 = "http://127.0.0.1:1""#);
    users.replace_all(&example, r#"$1 = "daemon""#).replace(r#""bulkhead-lab""#, r#""nobody""#)
}

fn furnished_site() -> Site {
    let site = Site::new();
    site.write("alertmanager.yaml", API);
    site.write("srv/guide/openapi.yaml", API);
    for folder in ["srv/shop", "srv/repos", "opt/mcp/bin", "run/bulkhead-lab"] {
        fs::create_dir_all(site.path(folder)).unwrap();
    }
    for plugin in ["opt/mcp/bin/mcp-server-git", "opt/mcp/disk.py"] {
        std::os::unix::fs::symlink("/bin/true", site.path(plugin)).unwrap();
    }
    for database in ["shop.db", "srv/shop/shop.db"] {
        let mut sample = Command::new(executable("bulkhead-sqlite"));
        Output::of(sample.arg("--write-sample").arg(site.path(database))).ok();
    }
    site
}

/// Upstreams are down here, but an example about the sample shop has to work on it.
fn check(site: &Site, example: &Path) {
    let output = site.run(&["check", "--json", "--config", "bulkhead.toml"]);
    let status: serde_json::Value = serde_json::from_str(&output.stdout)
        .unwrap_or_else(|_| panic!("{}: {}", example.display(), output.stderr));
    for source in status["sources"].as_array().unwrap() {
        assert!(source["name"] != "shop" || source["healthy"] == true, "{example:?}: {source}");
    }
}

#[test]
#[ignore = "needs root: make test-root"]
fn each_pages_examples_load_together() {
    let mut count = 0;
    for page in files_in("docs", "md") {
        let (site, text) = (furnished_site(), fs::read_to_string(&page).unwrap());
        let blocks = text.split("```toml\n").skip(1).map(|rest| rest.split("```").next().unwrap());
        let mut examples = Vec::from_iter(blocks.map(|block| on_site(&site, block)));
        count += examples.len();
        if text.contains("[sources.shop]") && !text.contains(r#"kind = "sqlite""#) {
            examples.push("[sources.shop]\nkind = 'sqlite'\npath = 'shop.db'".to_owned());
        }
        if text.contains(r#"writes = "approve""#) {
            examples.push("listen.socket = 'socket'".to_owned());
        }
        site.configure("");
        // As if beside the main file, for their relative paths.
        std::os::unix::fs::symlink(".", site.path("conf.d")).unwrap();
        for (number, example) in examples.iter().enumerate() {
            site.write(&format!("{number}.toml"), example);
        }
        check(&site, &page);
    }
    assert!(count >= 12, "{count}");
}

#[test]
#[ignore = "needs root: make test-root"]
fn each_packaged_example_loads() {
    for file in [files_in("packaging", "toml"), files_in("packaging/examples", "toml")].concat() {
        let site = furnished_site();
        let example = on_site(&site, &fs::read_to_string(&file).unwrap());
        if file.ends_with("lab.toml") {
            let mut worker = Command::new(executable("bulkhead-lab"));
            Running::start(worker.arg("--config").arg(site.write("lab.toml", &example)))
                .wait_for_log("serving");
            let source = example.lines().filter_map(|line| line.strip_prefix("#   "));
            site.configure(&Vec::from_iter(source).join("\n"));
        } else {
            site.configure(&example);
        }
        check(&site, &file);
    }
}

#[test]
#[ignore = "needs the checkout, which the other tests do not: make test-root"]
fn each_link_leads_somewhere() {
    let links = Regex::new(r"\]\(([^):#]*)(?:#([^)]*))?\)").unwrap();
    let slug = |heading: &str| {
        let heading = heading.trim_start_matches(['#', ' ']).to_lowercase().replace(' ', "-");
        heading.replace(|c: char| !c.is_alphanumeric() && c != '-', "")
    };
    for page in [files_in("", "md"), files_in("docs", "md")].concat() {
        for link in links.captures_iter(&fs::read_to_string(&page).unwrap()) {
            let target =
                if link[1].is_empty() { page.clone() } else { page.with_file_name(&link[1]) };
            let text = fs::read(&target).unwrap_or_else(|_| panic!("{page:?}: {}", &link[0]));
            let text = String::from_utf8_lossy(&text);
            let mut anchors = text.lines().filter(|line| line.starts_with('#')).map(slug);
            let is_there =
                |anchor: regex_lite::Match<'_>| anchors.any(|own| own == anchor.as_str());
            assert!(link.get(2).is_none_or(is_there), "{page:?}: {}", &link[0]);
        }
    }
}
