mod data;
mod files;
mod reads;
mod root;
mod schema;
