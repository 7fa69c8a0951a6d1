# Who in Colorado earns over $50,000? The census task of the tabular case study, with race as the groups.
# ./run tabular --configfile presets/acs_income.yaml
table: acs_income
