mod audit;
mod crashes;
mod disclosure;
mod levels;
mod roles;
mod root;
