mod audit;
mod crashes;
mod levels;
mod roles;
mod root;
