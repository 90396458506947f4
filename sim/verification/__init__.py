"""References, random stimulus, proofs and mutants: what the benches and tests check with."""
