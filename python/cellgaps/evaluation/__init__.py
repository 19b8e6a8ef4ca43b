"""Did imputation help my data?"""
