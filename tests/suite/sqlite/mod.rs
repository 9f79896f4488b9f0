mod data;
mod disguises;
mod files;
mod hide;
mod reads;
mod root;
mod schema;
mod writes;
