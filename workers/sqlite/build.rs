//! Compiles the SQLite that libsqlite3-sys ships, with the options that this worker needs.
//!
//! That crate offers the pre-update hook only together with bindgen, and so libclang, and offers
//! the maths functions not at all. Its own build of the library is then never linked: this one is
//! taken whole and first, and leaves no symbol for the other to supply.

const OPTIONS: &[&str] = &[
    "HAVE_FDATASYNC",
    "HAVE_ISNAN",
    "HAVE_LOCALTIME_R",
    "HAVE_MALLOC_H",
    "HAVE_MALLOC_USABLE_SIZE",
    "HAVE_STRCHRNUL",
    "HAVE_USLEEP",
    "SQLITE_DEFAULT_FOREIGN_KEYS",
    "SQLITE_ENABLE_API_ARMOR",
    "SQLITE_ENABLE_DBPAGE_VTAB",
    "SQLITE_ENABLE_DBSTAT_VTAB",
    "SQLITE_ENABLE_FTS3",
    "SQLITE_ENABLE_FTS3_PARENTHESIS",
    "SQLITE_ENABLE_FTS5",
    "SQLITE_ENABLE_MATH_FUNCTIONS",
    "SQLITE_ENABLE_PERCENTILE",
    "SQLITE_ENABLE_PREUPDATE_HOOK",
    "SQLITE_ENABLE_RTREE",
    "SQLITE_ENABLE_STAT4",
    "SQLITE_OMIT_SHARED_CACHE",
    "SQLITE_SOUNDEX",
    "SQLITE_USE_URI",
];

fn main() {
    let folder = std::env::var("DEP_SQLITE3_INCLUDE").expect("libsqlite3-sys names its sources");
    let mut build = cc::Build::new();
    for option in OPTIONS {
        build.define(option, "1");
    }
    // SQLite is both smaller and faster at -O2 than at -O3.
    if std::env::var("OPT_LEVEL").is_ok_and(|level| level == "3") {
        build.opt_level(2);
    }
    // Lets it inline its own public functions, and call libc directly.
    build.flag("-fno-semantic-interposition").flag("-fno-plt");
    build.file(format!("{folder}/sqlite3.c")).warnings(false).debug(false);
    build.link_lib_modifier("+whole-archive").compile("bulkhead_sqlite3");
    println!("cargo::rerun-if-changed=build.rs");
}
