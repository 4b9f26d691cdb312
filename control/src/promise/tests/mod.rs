mod model;
mod rules;
mod threads;
