"""`phevec evaluate similarity`: are the people nearest to a patient like that patient?"""
