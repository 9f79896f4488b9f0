//! Each module's `check` panics if a parser breaks its promise. `make fuzz` searches for such an
//! input. `make test` tries the seeds, which include all that has been found, and mutations of
//! them.

pub mod arguments;
pub mod console;
pub mod faircom;
pub mod frames;
pub mod openapi;
pub mod replies;
pub mod sqlite;

#[cfg(test)]
mod tests {
    const MUTATIONS: usize = 1500;

    fn try_seeds(seeds: &str, check: fn(&[u8])) {
        let seeds = Vec::from_iter(seeds.split("\n%%\n").map(str::as_bytes));
        seeds.iter().for_each(|seed| check(seed));
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..MUTATIONS {
            let [host, donor] = [(); 2].map(|()| *random.choice(&seeds).unwrap());
            let [gap, graft] = [host, donor].map(|seed| {
                let start = random.usize(..seed.len());
                start..seed.len().min(start + random.usize(..8))
            });
            check(&[&host[..gap.start], &donor[graft], &host[gap.end..]].concat());
        }
    }

    macro_rules! seeded {
        ($($target:ident),*) => {$(
            #[test]
            fn $target() {
                let seeds = include_str!(concat!("../seeds/", stringify!($target), ".txt"));
                try_seeds(seeds, crate::$target::check);
            }
        )*};
    }

    seeded!(arguments, console, faircom, frames, openapi, replies, sqlite);
}
