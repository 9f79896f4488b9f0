mod data;
mod files;
mod hide;
mod reads;
mod root;
mod schema;
mod writes;
